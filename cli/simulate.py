"""Both sides of the protocol in one process, joined by lists instead of a broker.

Simulated devices read the aggregator's weights instead of replaying the log, so a thousand cost the memory
of one. Every message is still coded, counted and decoded. Memory, CPU time and energy are not measured.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from ..aggregator.history import History
from ..aggregator.report import report
from ..aggregator.rounds import Aggregator
from ..aggregator.serve import Watch
from ..aggregator.store import write_run
from ..core.address import PREFIX, check_name, down_topic, packet_bytes, up_topic
from ..core.bundle import Bundle
from ..core.errors import UserError
from ..core.files import PathLike
from ..core.messages import Announcement, Usage
from ..core.replay import Entry
from ..core.rows import Rows
from ..edge_client.data import Dataset, Table, prepare
from ..edge_client.data_source import read_table
from ..edge_client.device import Device
from ..edge_client.meter import Activity
from ..edge_client.trainer import Trainer

_DEVICES = 10


class _SimulatedDevice:
    """A device's workspace and model in one."""

    def __init__(self, name: str, data: Dataset, history: History, trainer: Trainer, boot: int, round: int) -> None:
        self._name, self._data, self._history, self._trainer = name, data, history, trainer
        self.round = round
        self._bytes_up = self._bytes_down = self._catch_up_bytes = 0
        self._sent: list[bytes] = []
        self._device = Device(name, boot, self, self._sent.append, say=lambda _: None)
        self._device.connected(0)

    def deliver(self, payloads: Sequence[bytes]) -> list[bytes]:
        """Hand the device `payloads`, and take what it sends."""
        for payload in payloads:
            self._bytes_down += packet_bytes(down_topic(PREFIX, self._name), payload)
            self._device.receive(payload, 0)
        sent, self._sent[:] = self._sent[:], []
        self._bytes_up += sum(packet_bytes(up_topic(PREFIX, self._name), payload) for payload in sent)
        return sent

    def join(self, run: Announcement) -> tuple["_SimulatedDevice", Trainer]:
        if not self._history.round:
            self._bytes_down += run.bundle_bytes
        return self, self._trainer

    def dataset(self, rows: Rows) -> Dataset:
        return self._data

    def health(self) -> None:
        return None

    def begin_download(self, name: str) -> BinaryIO:
        return open(os.devnull, "wb")

    def end_download(self, name: str) -> None:
        """Snapshots are counted as they pass, and not kept."""

    def switch(self, activity: Activity, catch_up_bytes: int = 0) -> None:
        self._catch_up_bytes += catch_up_bytes

    def profile(self, bundle: Bundle) -> str:
        raise UserError("Simulated devices have no memory of their own to measure. Run `edgemapo profile`.")

    def usage(self) -> Usage:
        catch_up_bytes, self._catch_up_bytes = self._catch_up_bytes, 0
        return Usage(self._bytes_up, self._bytes_down, catch_up_bytes)

    def digest(self) -> bytes:
        return self._history.digest

    def apply(self, entries: Sequence[Entry]) -> None:
        self.round += len(entries)

    def restore(self, round: int) -> None:
        self.round = round

    def invalidate(self) -> None:
        self.round = -1


def _deal(table: Table, data: Dataset, devices: int | None, seed: int) -> dict[str, Dataset]:
    """By owner where the file names them, and otherwise at random."""
    owners = table.owners()
    if owners and devices in (None, len(owners)):
        shares = {check_name(name): data.only(rows) for name, rows in owners.items()}
    else:
        count = _DEVICES if devices is None else devices
        if not 1 <= count <= len(data.train):
            raise UserError(f"{len(data.train)} training rows cannot be dealt to {count} devices. Change --devices.")
        shuffler = np.random.default_rng(seed)
        train, test = (np.array_split(shuffler.permutation(rows), count) for rows in (data.train, data.test))
        shares = {
            f"{number:0{len(str(count - 1))}}": replace(data, train=rows[0], test=rows[1])
            for number, rows in enumerate(zip(train, test, strict=True))
        }
    for name, share in shares.items():
        if not len(share.train):
            raise UserError(f"Every row of {name} in {table.source} is held out. Clear is_test on some.")
    return shares


def simulate(
    bundle: PathLike,
    data: PathLike | Table,
    out: PathLike,
    *,
    label: str | None = None,
    devices: int | None = None,
    test_data: PathLike | Table | None = None,
    watch: Watch | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Run the rounds, or resume those in `out`, and return the report.

    The result is that of an MQTT run with the same settings, names and rows in which no device is absent.
    """
    opened = Bundle(bundle)
    form = opened.manifest.rows
    table = read_table(data, form, label)
    rows, common = prepare(table, form), read_table(test_data, form, label) if test_data else None
    mail: dict[str, list[bytes]] = defaultdict(list)
    with (
        write_run(out, opened, settings, simulated=True) as store,
        ThreadPoolExecutor(os.cpu_count()) as pool,
    ):
        shares = _deal(table, rows, devices, store.settings.seed)
        if store.settings.min_devices > len(shares):
            raise UserError(f"There are {len(shares)} devices. Lower min_devices.")
        aggregator = Aggregator(
            store, lambda name, payload: mail[name or ""].append(payload), test_data=common, watch=watch
        )
        history, board = aggregator.history, aggregator.switchboard
        trainer, boot = Trainer(opened, store.settings.layout, history.weights), store.fact("attempt", -1) + 2
        fleet = {}
        for name, share in shares.items():
            held = board.members[name].account.round if name in board.members else 0
            fleet[name] = _SimulatedDevice(name, share, history, trainer, boot, held)
            mail[name] = []
        now = 0.0
        while not aggregator.done:
            now += not mail  # time passes only while everybody waits
            post = dict(mail)
            mail.clear()
            replies = list(pool.map(_SimulatedDevice.deliver, map(fleet.__getitem__, post), post.values()))
            for name, payloads in zip(post, replies, strict=True):
                for payload in payloads:
                    board.receive(name, payload, now)
            aggregator.tick(now)
    return report(out)
