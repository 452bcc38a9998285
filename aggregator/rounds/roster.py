"""Who the devices are, where each stands, and what each has spent."""

import dataclasses
import heapq
import json
from collections.abc import Iterable
from dataclasses import dataclass, field

from ...core.method import seeds
from ...core.protocol.messages import Health, Stamp, Usage
from ...core.protocol.transfer import Channel
from ..store.database import Store

MAX_DEVICES = 20_000
_BOOTS_REMEMBERED = 4


@dataclass
class Account:
    """What is stored about a device. `boot_bytes_*` are the totals that its current process last reported.

    `earlier_boots` has the same for its last few processes, in case one speaks again, as when two devices share a name.
    `step_s` and `score_s` are how long a local step and an evaluation take it, and `lag_s` all the rest of an answer.
    """

    boot: int = 0
    boot_bytes_up: int = 0
    boot_bytes_down: int = 0
    earlier_boots: dict[str, list[int]] = field(default_factory=dict)
    bytes_up: int = 0
    bytes_down: int = 0
    cpu_us: int | None = None
    peak_rss_kib: int | None = None
    updates: int = 0
    rows: int | None = None
    round: int = -1
    digest: str | None = None
    version: str | None = None
    board: str | None = None
    step_s: float | None = None
    score_s: float | None = None
    lag_s: float = 0.0

    def charge(self, usage: Usage) -> Usage:
        """Add `usage` up, and return it with the bytes since the last."""
        up = max(0, usage.bytes_up - self.boot_bytes_up)
        down = max(0, usage.bytes_down - self.boot_bytes_down)
        self.boot_bytes_up, self.boot_bytes_down = usage.bytes_up, usage.bytes_down
        self.bytes_up += up
        self.bytes_down += down
        for span in usage.spans.values():
            if span.cpu_us is not None:
                self.cpu_us = (self.cpu_us or 0) + span.cpu_us
            if span.peak_rss_kib is not None:
                self.peak_rss_kib = max(self.peak_rss_kib or 0, span.peak_rss_kib)
        return dataclasses.replace(usage, bytes_up=up, bytes_down=down)


@dataclass
class Member:
    """`state` is the device's own word for it, or "offline", "incompatible", or "silent" after a missed deadline.

    `overdue` is the last exchange that gave up on it, and when that opened.
    """

    name: str
    channel: Channel
    account: Account = field(default_factory=Account)
    state: str = "offline"
    reason: str = ""
    receipt: str = ""
    answered: Stamp | None = None
    heard_at: float | None = None
    health: Health | None = None
    overdue: tuple[Stamp, float] | None = None
    comebacks: int = 0
    _second: float = 0.0
    _messages: int = 0

    def rebooted(self, boot: int) -> None:
        """Another process speaks under this name. If it has spoken before, that is a comeback, and its bytes go on."""
        account, self.answered = self.account, None
        earlier = account.earlier_boots.pop(str(boot), None)
        self.comebacks = self.comebacks + 1 if earlier else 0
        account.earlier_boots[str(account.boot)] = [account.boot_bytes_up, account.boot_bytes_down]
        account.earlier_boots = dict(list(account.earlier_boots.items())[-_BOOTS_REMEMBERED:])
        account.boot, (account.boot_bytes_up, account.boot_bytes_down) = boot, earlier or (0, 0)

    def count_messages(self, now: float, more: int) -> int:
        """How many it has sent this second, or since it was last invited."""
        if now - self._second >= 1:
            self._second, self._messages = now, 0
        self._messages += more
        return self._messages

    def invited(self) -> None:
        self._messages = 0


def stored_accounts(store: Store) -> dict[str, Account]:
    rows = store.all("SELECT * FROM devices ORDER BY name")
    return {row["name"]: Account(**json.loads(row["json"])) for row in rows}


def store_account(store: Store, member: Member) -> None:
    store.put("devices", name=member.name, json=json.dumps(vars(member.account)))


def sample(names: Iterable[str], count: int, seed: int, round: int, tenure: int = 1) -> list[str]:
    """A cohort of `count`, or of all if 0. Each device's lot depends on no other's, nor on who came first.

    A lot holds for `tenure` rounds. Devices draw anew in different rounds, so the cohort changes gradually.
    """

    def lot(name: str) -> bytes:
        offset = int.from_bytes(seeds.stream(4, "tenure", seed, name)) % tenure if tenure > 1 else 0
        return seeds.stream(8, "cohort", seed, (round + offset) // tenure, name)

    return sorted(heapq.nsmallest(count, names, key=lot) if count else names)
