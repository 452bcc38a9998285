"""The aggregator and devices, with their real stores, joined in memory under a clock that the test owns."""

import itertools
from collections import deque
from contextlib import ExitStack

from edgemapo.aggregator.report import report
from edgemapo.aggregator.rounds.course import Aggregator
from edgemapo.aggregator.store.database import write_run
from edgemapo.core.mqtt.link import Traffic
from edgemapo.core.protocol import messages
from edgemapo.edge_client.device import Device
from edgemapo.edge_client.meters.meter import Meter
from edgemapo.edge_client.service.kit import Options
from edgemapo.edge_client.service.workspace import LocalRows, LocalWorkspace
from edgemapo.edge_client.state import StateFolder
from support.databases import skip_syncing
from support.task import NAMES, blobs


class Conversation:
    """`tamper(name, upward, message)` returns the messages, or raw payloads, to deliver instead."""

    def __init__(self, folder, bundle, names=NAMES, table=None, **settings):
        self.folder, self.bundle, self.table = folder, bundle, table or blobs()
        self.settings = {"rounds": 6, "min_devices": len(names), "evaluate_every": 0, **settings}
        self.now, self.wire, self.heard = 0.0, deque(), []
        self.devices, self.states, self.boots = {}, {}, itertools.count(1)
        self.tamper = lambda name, upward, message: [message]
        self._serving = ExitStack()
        self.meter = Meter(Traffic())
        self.start_aggregator()
        for name in names:
            self.start_device(name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._serving.close()
        self.meter.close()
        for state in self.states.values():
            state.close()

    def start_aggregator(self):
        """Whatever the last one had not committed is lost, as in a crash."""
        self._serving.close()
        store = self._serving.enter_context(write_run(self.folder / "run", self.bundle, self.settings))
        skip_syncing(store)
        self.aggregator = Aggregator(store, self._publish_down, strategy=self.settings.get("strategy"))
        self.aggregator.switchboard.connected()

    def start_device(self, name):
        self.stop_device(name, will=False)
        self.states[name] = StateFolder(self.folder / name)
        workspace = LocalWorkspace(LocalRows(name, self.table), self.states[name], self.meter, Options())
        device = Device(name, next(self.boots), workspace, lambda payload: self.wire.append((name, True, payload)))
        self.devices[name] = device
        device.connected(self.now)

    def stop_device(self, name, will=True):
        if device := self.devices.pop(name, None):
            self.states[name].close()
            if will:
                self.wire.append((name, True, messages.encode(messages.Departure(device._boot))))

    def _publish_down(self, name, payload):
        self.wire.extend((each, False, payload) for each in ([name] if name else self.devices))

    def step(self):
        if self.wire:
            name, upward, payload = self.wire.popleft()
            for message in self.tamper(name, upward, messages.decode(payload)):
                self.heard.append((name, message))
                self.deliver(name, upward, message if isinstance(message, bytes) else messages.encode(message))
        else:
            self.now += 1
            for device in self.devices.values():
                device.tick(self.now)
        self.aggregator.tick(self.now)

    def deliver(self, name, upward, payload):
        if upward:
            self.aggregator.switchboard.receive(name, payload, self.now)
        elif name in self.devices:
            self.devices[name].receive(payload, self.now)

    def run(self, to_round=None):
        while not self.aggregator.done and self.aggregator.history.round != to_round:
            assert self.now < 5000, "the run hangs"
            self.step()
        return report(self.folder / "run")

    def sent(self, name, kind):
        return [message for who, message in self.heard if who == name and isinstance(message, kind)]


def digests(result):
    return {device["model_digest"] for device in result["devices"].values()}


def faults(result):
    """The events other than the guards' everyday ones."""
    return {kind: count for kind, count in result["events"].items() if kind != "update shortened"}
