"""Each device's running totals, and its own profile of the memory claim."""

import dataclasses
import json
from dataclasses import dataclass, field

from ....core.protocol.messages import Usage
from .connection import RunConnection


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


class Devices:
    def __init__(self, db: RunConnection) -> None:
        self._db = db

    def accounts(self) -> dict[str, Account]:
        """In the order of the devices' names."""
        rows = self._db.execute("SELECT name, json FROM devices ORDER BY name")
        return {name: Account(**json.loads(text)) for name, text in rows}

    def save_account(self, device: str, account: Account) -> None:
        self._db.replace("devices", name=device, json=json.dumps(vars(account)))

    def profiles(self) -> dict[str, str]:
        """By device. Each is text as the device sent it, and may not be the JSON that it should be."""
        return dict(self._db.execute("SELECT device, json FROM profiles"))

    def save_profile(self, device: str, text: str) -> None:
        self._db.replace("profiles", device=device, json=text)
