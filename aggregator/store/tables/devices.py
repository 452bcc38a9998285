"""Each device's running totals, and its own profile of the memory claim."""

import json
from dataclasses import dataclass, field

from ....core.protocol.messages import Usage
from .connection import RunConnection
from .stages import STAGES, Stage, StageBytes


@dataclass
class Account:
    """What is stored about a device. `boot_bytes_*` are the totals of its current process.

    `earlier_boots` has the same for its last few processes, in case one speaks again, as when two devices share a name.
    `step_s` and `score_s` are how long a local step and an evaluation take it, and `lag_s` all the rest of an answer.
    `stage_bytes` divides its bytes, up and down, and `unfiled_bytes` those that are in no stored answer yet.
    `is_set_up` and `has_answered` are said of its current process.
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
    stage_bytes: dict[Stage, list[int]] = field(default_factory=dict)
    unfiled_bytes: dict[Stage, list[int]] = field(default_factory=dict)
    is_set_up: bool = True
    has_answered: bool = True

    def count(self, stage: Stage, *, up: int = 0, down: int = 0) -> None:
        self.bytes_up, self.boot_bytes_up = self.bytes_up + up, self.boot_bytes_up + up
        self.bytes_down, self.boot_bytes_down = self.bytes_down + down, self.boot_bytes_down + down
        for totals in (self.stage_bytes, self.unfiled_bytes):
            earlier_up, earlier_down = totals.get(stage, (0, 0))
            totals[stage] = [earlier_up + up, earlier_down + down]

    def charge(self, usage: Usage, *, answer_bytes: int = 0) -> None:
        """Add `usage` up. Its totals leave out the `answer_bytes` that carried it.

        Beyond what has been counted, they hold what only the broker saw: connecting at first, and then keep-alives.
        """
        self.count(
            "idling" if self.has_answered else "setup",
            up=max(0, usage.bytes_up + answer_bytes - self.boot_bytes_up),
            down=max(0, usage.bytes_down - self.boot_bytes_down),
        )
        if usage.bytes_down:  # a client that counts nothing leaves it all to us
            self._take_back(down=self.boot_bytes_down - usage.bytes_down)
        self.has_answered = True
        for span in usage.spans.values():
            if span.cpu_us is not None:
                self.cpu_us = (self.cpu_us or 0) + span.cpu_us
            if span.peak_rss_kib is not None:
                self.peak_rss_kib = max(self.peak_rss_kib or 0, span.peak_rss_kib)

    def _take_back(self, *, down: int) -> None:
        """Uncount bytes that were sent to the device and did not reach it, as when its connection had broken."""
        for stage in ("idling", "setup", "training"):
            if (amount := min(down, self.unfiled_bytes.get(stage, (0, 0))[1])) > 0:
                self.count(stage, down=-amount)
                down -= amount

    def take_unfiled_bytes(self) -> dict[Stage, StageBytes]:
        taken, self.unfiled_bytes = self.unfiled_bytes, {}
        return {stage: StageBytes(*taken.get(stage, ())) for stage in STAGES}

    def bytes_by_stage(self) -> dict[Stage, StageBytes] | None:
        """None if 0.1.0 counted some of them, as it did not divide them."""
        divided: dict[Stage, StageBytes] = {stage: StageBytes(*self.stage_bytes.get(stage, ())) for stage in STAGES}
        return divided if sum(map(sum, divided.values())) == self.bytes_up + self.bytes_down else None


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
