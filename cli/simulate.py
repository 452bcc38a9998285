"""Both sides of the protocol in one process, joined by lists instead of a broker.

Simulated devices read the aggregator's weights instead of replaying the log, so a thousand cost the memory
of one. Every message is still coded, counted and decoded. Memory, CPU time and energy are not measured.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any, BinaryIO

from joblib import cpu_count

from ..aggregator.history import History
from ..aggregator.report import report
from ..aggregator.rounds import Aggregator
from ..aggregator.serve import Watch
from ..aggregator.store import write_run
from ..core.address import PREFIX, down_topic, packet_bytes, up_topic
from ..core.bundle import Bundle
from ..core.errors import UserError
from ..core.files import PathLike
from ..core.messages import Announcement, Answer, Invitation, Update, Usage
from ..core.replay import Entry
from ..core.rows import Rows
from ..edge_client.data import Dataset, Table, prepare
from ..edge_client.data_source import read_table
from ..edge_client.device import Device
from ..edge_client.meter import Activity
from ..edge_client.trainer import Trainer
from .simulate_baselines import run_baselines
from .simulate_splits import Split

AlterData = Callable[[str, Dataset], Dataset]
AlterUpdate = Callable[[str, Update], Update]


class _AlteredDevice(Device):
    """Passes each update through `alter` before it is coded and counted."""

    alter: AlterUpdate | None = None

    def _work(self, invitation: Invitation) -> Answer:
        answer = super()._work(invitation)
        return self.alter(self.name, answer) if self.alter and isinstance(answer, Update) else answer


class _SimulatedDevice:
    """A device's workspace and model in one."""

    def __init__(
        self,
        name: str,
        data: Dataset,
        history: History,
        trainer: Trainer,
        boot: int,
        round: int,
        alter: AlterUpdate | None,
    ) -> None:
        self._name, self._data, self._history, self._trainer = name, data, history, trainer
        self.round = round
        self._bytes_up = self._bytes_down = self._catch_up_bytes = 0
        self._sent: list[bytes] = []
        self._device = _AlteredDevice(name, boot, self, self._sent.append, say=lambda _: None)
        self._device.alter = alter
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


def check_threads(threads: int | None) -> int | None:
    if threads is not None and not 1 <= threads <= 1024:
        raise UserError(f"--threads is {threads}. It must be from 1 to 1024.")
    return threads


def simulate(
    bundle: PathLike,
    data: PathLike | Table,
    out: PathLike,
    *,
    label: str | None = None,
    devices: int | None = None,
    split: str | None = None,
    shards: int | None = None,
    concentration: float | None = None,
    baselines: bool = False,
    threads: int | None = None,
    alter_data: AlterData | None = None,
    alter_update: AlterUpdate | None = None,
    test_data: PathLike | Table | None = None,
    watch: Watch | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Run the rounds, or resume those in `out`, and return the report.

    The result is that of an MQTT run with the same settings, names and rows in which no device is absent,
    whatever the number of `threads`. `alter_data` and `alter_update` take a device's name and its rows or its
    update, and return what to use instead. `alter_update` is called from several threads.
    """
    dealing, threads = Split(split, devices, shards, concentration), check_threads(threads) or cpu_count()
    opened = Bundle(bundle)
    form = opened.manifest.rows
    table = read_table(data, form, label)
    rows, common = prepare(table, form), read_table(test_data, form, label) if test_data else None
    mail: dict[str, list[bytes]] = defaultdict(list)
    with (
        write_run(out, opened, settings, simulated=True) as store,
        ThreadPoolExecutor(threads) as pool,
    ):
        spread = pool.map if threads > 1 else map
        if store.round and (began := store.fact("split", asdict(dealing))) != asdict(dealing):
            given = " ".join(f"--{key.replace('kind', 'split')} {value}" for key, value in began.items() if value)
            raise UserError(f"This run began with {given or 'the default split'}. Keep that, or give a new --out.")
        store.set_fact("split", asdict(dealing))
        shares = dealing.deal(table, rows, store.settings.seed)
        if alter_data:
            shares = {name: alter_data(name, share) for name, share in shares.items()}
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
            fleet[name] = _SimulatedDevice(name, share, history, trainer, boot, held, alter_update)
            mail[name] = []
        now = 0.0
        while not aggregator.done:
            now += not mail  # time passes only while everybody waits
            post = dict(mail)
            mail.clear()
            replies = list(spread(_SimulatedDevice.deliver, map(fleet.__getitem__, post), post.values()))
            for name, payloads in zip(post, replies, strict=True):
                for payload in payloads:
                    board.receive(name, payload, now)
            aggregator.tick(now)
        compared = {"baselines": run_baselines(store, rows, shares, spread)} if baselines else {}
    return report(out) | compared
