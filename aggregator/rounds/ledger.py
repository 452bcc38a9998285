"""Charges what one device spends to the stage that it was spent on.

Bytes are counted here as they pass, by the kind of message, so none is lost when a client dies before it answers.
Energy comes with the device's answers. The device knows when it was setting up or working, and the run's clock knows
whether rounds were under way while it waited.
"""

from collections.abc import Callable

from ...core.energy_tally import Reading
from ...core.mqtt.address import down_topic, packet_bytes, up_topic
from ...core.protocol.messages import (
    Announcement,
    Answer,
    Chunk,
    Fetch,
    Invitation,
    Message,
    Profile,
    Proof,
    Score,
    Span,
    Status,
    Update,
)
from ...core.protocol.transfer import Channel
from ..store.tables.devices import Account
from ..store.tables.stages import Portion, Stage
from .stage_clock import StageClock, divide, stage_of


class CountingChannel(Channel):
    """A channel to the device `name` that counts each MQTT packet in its account."""

    def __init__(
        self, publish: Callable[[bytes], None], largest_bytes: int, *, account: Account, prefix: str, name: str
    ) -> None:
        def count_and_publish(payload: bytes) -> None:
            account.count(self._sending, down=packet_bytes(down_topic(prefix, name), payload))
            publish(payload)

        super().__init__(count_and_publish, largest_bytes)
        self._account, self._up_topic = account, up_topic(prefix, name)
        self._sending: Stage = "setup"
        self.latest_bytes = 0  # of the packet that was last received

    def send(self, message: Message) -> None:
        self._sending = self._stage(message)
        super().send(message)

    def receive(self, payload: bytes, now: float) -> Message | None:
        message = super().receive(payload, now)
        self.latest_bytes = packet_bytes(self._up_topic, payload)
        # The first word of a new process is not of the process that the account follows. Its own count will bring it.
        if not (isinstance(message, Status) and message.boot != self._account.boot):
            self._account.count(self._stage(message), up=self.latest_bytes)
        return message

    def _stage(self, message: Message | None) -> Stage:
        """None is a piece of a large message."""
        match message:
            case Invitation() | Update() | Score() | Proof() | Profile():
                return stage_of(message.stamp.phase)
            case Fetch(name) | Chunk(name):
                return "setup" if name.startswith("bundle-") else "training"
            case None:
                return "training"
            case Announcement():
                return "setup"
            case _:
                return "idling" if self._account.is_set_up else "setup"


class EnergyLedger:
    """One device's reported energy, from its answer until that is stored."""

    def __init__(self) -> None:
        self._marked: dict[Stage, float] | None = None  # the run's clock when the device began to wait
        self._marked_at_answer = False
        self._pieces: dict[Portion, Reading] = {}  # of the time since its meter last reported
        self._unstored: dict[Portion, Reading] = {}

    def rebooted(self) -> None:
        self._marked, self._marked_at_answer, self._pieces = None, False, {}

    def ready(self, clock: StageClock, now: float) -> None:
        self._marked = self._marked or clock.seconds(now)

    def add(self, answer: Answer, clock: StageClock, now: float, *, is_first: bool) -> None:
        """`is_first` if this process has not answered before."""
        usage, stage = answer.usage, stage_of(answer.stamp.phase)
        passed = clock.since(self._marked, now) if self._marked else {}
        work_s = sum(span.wall_us / 1e6 for span in (usage.catch_up, usage.work) if span)
        wait_s = usage.transfer.wall_us / 1e6 if usage.transfer else 0
        if self._marked_at_answer and passed.keys() <= {"training"}:
            in_rounds_s = wait_s
        else:
            in_rounds_s = min(wait_s, max(0, passed.get("training", 0) - work_s))
        self._add_span(stage, usage.work)
        if is_first and not usage.setup:
            # A client of 0.1.0 hides its set-up in these two spans. Halves leave both stages unresolved.
            either_s = wait_s - in_rounds_s + (usage.catch_up.wall_us / 1e6 if usage.catch_up else 0)
            _add(self._pieces, Portion("setup", resolved=False), Reading(0, either_s / 2))
            _add(self._pieces, Portion("idling", resolved=False), Reading(0, either_s / 2))
            _add(self._pieces, Portion("training", resolved=False), Reading(0, in_rounds_s))
        else:
            self._add_span("setup", usage.setup)
            self._add_span(stage, usage.catch_up)
            self._add_span("training", usage.transfer, in_rounds_s)
            self._add_span("idling", usage.transfer, wait_s - in_rounds_s)
        self._marked, self._marked_at_answer = clock.seconds(now), True
        if energy := usage.energy:
            total = Reading(energy.millijoules / 1000, energy.metered_ms / 1000)
            for portion, share in (divide(total, self._pieces) or {Portion(stage, resolved=False): total}).items():
                _add(self._unstored, portion, share)
            self._pieces = {}

    def take(self) -> dict[Portion, Reading]:
        taken, self._unstored = self._unstored, {}
        return taken

    def _add_span(self, stage: Stage, span: Span | None, seconds: float | None = None) -> None:
        """With `seconds`, only that much of it, at its mean power."""
        if span and span.wall_us:
            whole_s = span.wall_us / 1e6
            seconds = whole_s if seconds is None else seconds
            joules = (span.millijoules or 0) / 1000 * seconds / whole_s
            _add(self._pieces, Portion(stage, resolved=span.millijoules is not None), Reading(joules, seconds))


def _add(totals: dict[Portion, Reading], portion: Portion, more: Reading) -> None:
    joules, metered_s = totals.get(portion, Reading())
    totals[portion] = Reading(joules + more.joules, metered_s + more.metered_s)
