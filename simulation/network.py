"""The simulator's devices, and the network between them and the aggregator.

The devices read the aggregator's weights instead of replaying the log, so a thousand cost the memory
of one. Every message is still coded, counted and decoded. Memory, CPU time and energy are not measured.
"""

import heapq
import itertools
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import BinaryIO

from ..aggregator.rounds.switchboard import Switchboard
from ..aggregator.store.history import History
from ..core.bundle import Bundle
from ..core.errors import UserError
from ..core.method.replay import Entry
from ..core.mqtt.address import PREFIX, down_topic, packet_bytes, up_topic
from ..core.protocol.messages import Announcement, Answer, Invitation, Update, Usage
from ..core.rows import Rows
from ..edge_client.data.table import Dataset
from ..edge_client.device import Device
from ..edge_client.meters.meter import Activity
from ..edge_client.trainer import Trainer

AlterUpdate = Callable[[str, Update], Update]
Duration = Callable[[str, Answer], float]
_AT_ONCE = 128


class _AlteredDevice(Device):
    """Passes each update through `alter` before it is coded and counted."""

    alter: AlterUpdate | None = None
    fresh_answer: Answer | None = None

    def _work(self, invitation: Invitation) -> Answer:
        self.fresh_answer = answer = super()._work(invitation)
        if self.alter and isinstance(answer, Update) and "b" in answer.vectors:
            return self.alter(self.name, answer)
        return answer


class SimulatedDevice:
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

    def fresh_answer(self) -> Answer | None:
        answer, self._device.fresh_answer = self._device.fresh_answer, None
        return answer

    def reconnect(self) -> None:
        self._device.connected(0)

    def join(self, run: Announcement) -> tuple[SimulatedDevice, Trainer]:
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


class Network:
    """Carries messages under a clock of its own, which moves only while everybody waits."""

    def __init__(self, spread: Callable[..., Iterable[list[bytes]]], duration_s: Duration | None) -> None:
        self.devices: dict[str, SimulatedDevice] = {}
        self.mail: dict[str, list[bytes]] = defaultdict(list)
        self.now, self._spread, self._duration_s = 0.0, spread, duration_s
        self._upward: list[tuple[float, int, str, bytes]] = []
        self._order, self._busy_until, self._away = itertools.count(), defaultdict[str, float](float), set[str]()

    def carry(self, board: Switchboard) -> None:
        for name in sorted(self._away - (board.exchange.owing if board.exchange else set())):
            self._away.remove(name)
            self.devices[name].reconnect()
            self.mail.setdefault(name, [])
        for name in self._away:
            self.mail.pop(name, None)
        # The latest first, so that few downloads are under way at once.
        post = dict(self.mail.popitem() for _ in range(min(len(self.mail), _AT_ONCE)))
        if not post:
            self.now = min(self.now + 1, self._upward[0][0] if self._upward else math.inf)
        replies = list(self._spread(SimulatedDevice.deliver, map(self.devices.__getitem__, post), post.values()))
        for name, payloads in zip(post, replies, strict=True):
            answer = self.devices[name].fresh_answer()
            if (taken_s := self._duration_s(name, answer) if answer and self._duration_s else 0) == math.inf:
                self._away.add(name)
                continue
            self._busy_until[name] = due = max(self.now, self._busy_until[name]) + taken_s
            for payload in payloads:
                heapq.heappush(self._upward, (due, next(self._order), name, payload))
        while self._upward and self._upward[0][0] <= self.now:
            board.receive(*heapq.heappop(self._upward)[2:], self.now)
