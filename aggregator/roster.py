"""Who the devices are, where each stands, and what each has spent."""

import dataclasses
import json
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..core import seeds
from ..core.messages import Health, Stamp, Usage
from ..core.transfer import Channel
from .store import Store

MAX_DEVICES = 20_000


@dataclass
class Account:
    """What is stored about a device. `boot_bytes_*` are the totals that its current process last reported."""

    boot: int = 0
    boot_bytes_up: int = 0
    boot_bytes_down: int = 0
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

    def rebooted(self, boot: int) -> None:
        self.boot, self.boot_bytes_up, self.boot_bytes_down = boot, 0, 0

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
    """`state` is the device's own word for it, or "offline", or "silent" once it has missed a deadline."""

    name: str
    channel: Channel
    account: Account = field(default_factory=Account)
    state: str = "offline"
    reason: str = ""
    receipt: str = ""
    answered: Stamp | None = None
    heard_at: float | None = None
    health: Health | None = None


def stored_accounts(store: Store) -> dict[str, Account]:
    rows = store.all("SELECT * FROM devices ORDER BY name")
    return {row["name"]: Account(**json.loads(row["json"])) for row in rows}


def store_account(store: Store, member: Member) -> None:
    store.put("devices", name=member.name, json=json.dumps(vars(member.account)))


def sample(names: Iterable[str], count: int, seed: int, round: int) -> list[str]:
    """A cohort of `count`, or of all if 0. Each device's lot depends on no other's, nor on who came first."""
    if not count:
        return sorted(names)
    return sorted(sorted(names, key=lambda name: seeds.stream(8, "cohort", seed, round, name))[:count])
