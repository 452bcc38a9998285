"""Who the devices are, where each stands, and what each has spent."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass, field

from ...core.method import seeds
from ...core.protocol.messages import Health, Stamp
from ..store.tables.devices import Account
from .ledger import CountingChannel, EnergyLedger

MAX_DEVICES = 20_000
_BOOTS_REMEMBERED = 4


@dataclass
class Member:
    """`state` is the device's own word for it, or "offline", "incompatible", or "silent" after a missed deadline.

    `overdue` is the last exchange that gave up on it, and when that opened.
    """

    name: str
    channel: CountingChannel
    account: Account = field(default_factory=Account)
    state: str = "offline"
    reason: str = ""
    receipt: str = ""
    answered: Stamp | None = None
    heard_at: float | None = None
    health: Health | None = None
    findings: tuple[str, ...] = ()
    overdue: tuple[Stamp, float] | None = None
    comebacks: int = 0
    energy: EnergyLedger = field(default_factory=EnergyLedger)
    counted_before_status: tuple[int, int] | None = None
    _second: float = 0.0
    _messages: int = 0

    def expect_status(self) -> None:
        """Call before each message is counted. A device may ask for the bundle before it says which process it is."""
        if self.state == "offline" and not self.counted_before_status:
            self.counted_before_status = self.account.boot_bytes_up, self.account.boot_bytes_down

    def rebooted(self, boot: int) -> None:
        """Another process speaks under this name. If it has spoken before, that is a comeback, and its bytes go on."""
        account, self.answered = self.account, None
        earlier = account.earlier_boots.pop(str(boot), None)
        self.comebacks = self.comebacks + 1 if earlier else 0
        old_up, old_down = self.counted_before_status or (account.boot_bytes_up, account.boot_bytes_down)
        account.earlier_boots[str(account.boot)] = [old_up, old_down]
        account.earlier_boots = dict(list(account.earlier_boots.items())[-_BOOTS_REMEMBERED:])
        up, down = earlier or (0, 0)
        account.boot = boot
        account.boot_bytes_up += up - old_up
        account.boot_bytes_down += down - old_down
        account.is_set_up = account.has_answered = bool(earlier)
        self.energy.rebooted()

    def count_messages(self, now: float, more: int) -> int:
        """How many it has sent this second, or since it was last invited."""
        if now - self._second >= 1:
            self._second, self._messages = now, 0
        self._messages += more
        return self._messages

    def invited(self) -> None:
        self._messages = 0


def sample(names: Iterable[str], count: int, seed: int, round: int, tenure: int = 1) -> list[str]:
    """A cohort of `count`, or of all if 0. Each device's lot depends on no other's, nor on who came first.

    A lot holds for `tenure` rounds. Devices draw anew in different rounds, so the cohort changes gradually.
    """

    def lot(name: str) -> bytes:
        offset = int.from_bytes(seeds.stream(4, "tenure", seed, name)) % tenure if tenure > 1 else 0
        return seeds.stream(8, "cohort", seed, (round + offset) // tenure, name)

    return sorted(heapq.nsmallest(count, names, key=lot) if count else names)
