"""Many devices in one process. Each is the real state machine on its own TLS connection; only training is made up.

They fetch the bundle and catch up as real ones do, but share one copy of the weights and replay each entry once.
"""

import io
import logging
import multiprocessing
import random
import resource
import select
import socket
import sys
import threading
import time
from collections.abc import MutableSequence, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from edgemapo.core import VERSION
from edgemapo.core.bundle import Bundle
from edgemapo.core.method import replay
from edgemapo.core.mqtt.address import down_topic, packet_bytes, up_topic
from edgemapo.core.mqtt.credential import Credential
from edgemapo.core.mqtt.link import KEEPALIVE_S, Link, Traffic
from edgemapo.core.protocol import messages
from edgemapo.core.protocol.messages import (
    Announcement,
    ClassCounts,
    Departure,
    Health,
    Notice,
    Span,
    Status,
    Training,
    Usage,
)
from edgemapo.edge_client.data.table import Dataset
from edgemapo.edge_client.device import Device
from edgemapo.edge_client.trainer import Scored, Trained

_TICK_MS = 2000
_BOARD = "Raspberry Pi 4 Model B Rev 1.4"


class _Weights:
    """The newest weights that any device here has reached, and the digests on the way."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle, self._lock = bundle, threading.Lock()
        self._weights, self._round = bundle.initial_weights(), 0
        self.digests = {0: replay.digest(self._weights)}

    def apply(self, run: Announcement, base: int, entries: Sequence[replay.Entry]) -> None:
        with self._lock:
            for entry in entries[self._round - base :]:
                replay.replay(self._weights, self.bundle.layout(run.layout), run.seed, [entry])
                self._round += 1
                self.digests[self._round] = replay.digest(self._weights)

    def restore(self, round: int, snapshot: bytes) -> None:
        with self._lock:
            if round > self._round:
                self._weights, self._round = np.frombuffer(snapshot, np.float32).copy(), round
                self.digests[round] = replay.digest(self._weights)


class _Sink(io.BytesIO):
    """Keeps a snapshot. A thousand copies of the bundle are only counted."""

    def __init__(self, keeps: bool) -> None:
        super().__init__()
        self._keeps, self.chunks = keeps, list[bytes]()

    def write(self, data: Any) -> int:
        if self._keeps:
            self.chunks.append(data)
        return len(data)


class _StandIn:
    """A device's workspace, model and trainer in one."""

    def __init__(self, weights: _Weights, traffic: Traffic, seed: int) -> None:
        self._weights, self._traffic, self._random = weights, traffic, np.random.default_rng(seed)
        self.bundle, self.round, self._fetched, self._catch_up_bytes = weights.bundle, 0, False, 0
        rows = np.arange(self._random.integers(400, 1000))
        self._data = Dataset(rows, rows, rows[100:], rows[:100])

    def join(self, run: Announcement) -> tuple[Any, Any] | None:
        self._run, self.layout = run, self.bundle.layout(run.layout)
        return (self, self) if self._fetched else None

    def begin_download(self, name: str) -> _Sink:
        self._sink = _Sink(keeps=self._fetched)
        return self._sink

    def end_download(self, name: str) -> None:
        self._fetched = True

    def dataset(self, rows: object) -> Dataset:
        return self._data

    def health(self) -> Health:
        return Health(VERSION, _BOARD, len(self._data.x), journal=(Notice("started", time=int(time.time())),))

    def switch(self, activity: str, catch_up_bytes: int = 0) -> None:
        self._catch_up_bytes += catch_up_bytes

    def usage(self) -> Usage:
        spans = (Span(us, us - 900, 80_000 + us % 999) for us in self._random.integers(2000, 900_000, 3).tolist())
        caught_up, self._catch_up_bytes = self._catch_up_bytes, 0
        return Usage(self._traffic.up, self._traffic.down, caught_up, *spans, swap_kib=0, temperature_c=55, throttled=0)

    def digest(self) -> bytes:
        return self._weights.digests[self.round]

    def apply(self, entries: Sequence[replay.Entry]) -> None:
        self._weights.apply(self._run, self.round, entries)
        self.round += len(entries)

    def restore(self, round: int) -> None:
        self._weights.restore(round, b"".join(self._sink.chunks))
        self._sink.chunks, self.round = [], round

    def invalidate(self) -> None:
        self.round = -1

    def rest(self) -> None:
        """It has no trunk to free."""

    def train(self, data: Dataset, training: Training, seed: int, round: int, name: str) -> Trained:
        loss = (0.3 + 20 / (10 + round)) * self._random.uniform(0.7, 1.1)
        return Trained(self._random.standard_normal(self.layout.k, np.float32) * np.float32(1e-3), 0.8 * loss, loss)

    def score(self, data: Dataset) -> Scored:
        right = self._random.integers(5, 11, len(self.bundle.manifest.rows.classes)).tolist()
        tallies = tuple(ClassCounts(label, 10, 10, count) for label, count in enumerate(right))
        return Scored(10 * len(tallies), self._random.uniform(0.3, 0.6), tallies)


class _DeviceLink(Link):
    """Link's own thread, pauses and jitter, with the device run on that thread.

    paho's loop would add a thread and two descriptors to each, and its select() takes no descriptor above 1,023.
    """

    def __init__(self, credential: Credential, weights: _Weights, ready_since: MutableSequence[float], at: int) -> None:
        name, prefix, boot = credential.name, credential.prefix, random.getrandbits(32)
        super().__init__(
            credential.address, name, [down_topic(prefix, name), down_topic(prefix, None)], patience_s=None
        )
        self._up, self._farewell = up_topic(prefix, name), messages.encode(Departure(boot))
        self._device = Device(name, boot, _StandIn(weights, self.traffic, boot), self._send)  # type: ignore[arg-type]
        self._ready_since, self._at, self._connected_at = ready_since, at, 0.0

    def _send(self, payload: bytes) -> None:
        self._paho.publish(self._up, payload)
        self.traffic.up += packet_bytes(self._up, payload)
        if self._ready_since[self._at] < self._connected_at:
            message = messages.decode(payload)
            if isinstance(message, Status) and message.state == "ready":
                self._ready_since[self._at] = self._connected_at

    def _hold_connection(self, host: str) -> None:
        client, arrived = Client(CallbackAPIVersion.VERSION2, self._name, reconnect_on_failure=False), list[Any]()

        def on_connect(*_: object) -> None:
            client.subscribe([(topic, 0) for topic in self._topics])

        client.on_connect = on_connect
        client.on_subscribe = lambda *_: arrived.append(None)
        client.on_message = lambda _client, _data, message: arrived.append(message)
        client.tls_set_context(self._context)
        client.username_pw_set(self.address.username, self.address.password)
        client.will_set(self._up, self._farewell)
        client.connect(host, self.address.port, KEEPALIVE_S)
        self._paho, poller, subscribed = client, select.poll(), False
        while opened := client.socket():
            if not subscribed:
                opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # type: ignore[union-attr]
            poller.register(opened, select.POLLIN | select.POLLOUT * client.want_write())
            if opened.pending() or poller.poll(_TICK_MS):  # type: ignore[union-attr]
                client.loop_read()
            client.loop_write()
            client.loop_misc()
            for message in arrived:
                if message:
                    self.traffic.down += packet_bytes(message.topic, message.payload)
                    self._device.receive(message.payload, time.monotonic())
                else:
                    self._connected_at, subscribed = time.time(), True
                    self._device.connected(time.monotonic())
            arrived.clear()
            if subscribed:
                self._device.tick(time.monotonic())


def be_devices(bundle: Path, credentials: dict[int, Credential], ready_since: MutableSequence[float]) -> None:
    """Until the parent ends. `ready_since[i]` is when device i made the last connection on which it said `ready`."""
    logging.disable()
    sys.setswitchinterval(10)  # or each of a thousand threads that wait for the GIL wakes 200 times a second
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    weights = _Weights(Bundle(bundle))
    for link in [_DeviceLink(credential, weights, ready_since, at) for at, credential in credentials.items()]:
        link.__enter__()
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
