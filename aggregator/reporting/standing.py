"""Where a running aggregator and its devices stand. It only reads, so another thread may call it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...core.protocol.messages import Phase
from ..rounds.exchange import Exchange
from ..rounds.roster import Member

if TYPE_CHECKING:
    from ..rounds.course import Aggregator

_PHASES = {Phase.PROFILE: "profiling", Phase.EVALUATE: "evaluating", Phase.TRAIN: "training", Phase.FINISH: "finishing"}
_NOT_READY = {
    "offline": ("offline", "It has left, or lost its connection."),
    "silent": ("late", "It missed a deadline, and has not been heard from since."),
    "fetching": ("fetching", "It is fetching the bundle or the weights."),
    "declined": ("declined", "It gave no reason."),
    "incompatible": ("incompatible", "It speaks another version of the protocol. Flash it again."),
}


@dataclass(frozen=True)
class Standing:
    """`devices` maps each name to its state and, if it is not taking part, why."""

    round: int
    rounds: int | None
    activity: str
    answered: int
    invited: int
    devices: dict[str, tuple[str, str]]

    @property
    def online(self) -> int:
        return sum(state not in ("offline", "never seen") for state, _ in self.devices.values())

    def idle(self) -> list[tuple[str, str, list[str]]]:
        """The devices that are not taking part, by state and reason. Those that need no attention come last."""
        groups: dict[tuple[str, str], list[str]] = {}
        for name, (state, why) in sorted(self.devices.items()):
            if why:
                groups.setdefault((state, why), []).append(name)
        order = sorted(groups, key=lambda key: (key[0] in ("not sampled", "waiting"), key))
        return [(*key, groups[key]) for key in order]


def standing(aggregator: Aggregator, enrolled: Iterable[str] = ()) -> Standing:
    exchange, members = aggregator.switchboard.exchange, aggregator.switchboard.members.copy()
    invited = set(exchange.invited if exchange else ())
    devices = dict.fromkeys(enrolled, ("never seen", "It is in the fleet, and has not reached this run."))
    devices |= {name: _state(member, exchange, name in invited) for name, member in members.items()}
    ready, wanted = sum(member.state == "ready" for member in members.values()), aggregator.settings.min_devices or 1
    activity = f"waiting for devices, {ready:,} of {wanted:,} ready" if ready < wanted else "between rounds"
    activity = aggregator.timetable.hold or activity
    if exchange or aggregator.done:
        activity = _PHASES.get(exchange.stamp.phase, "working") if exchange else "finished"
    answered = len(exchange.answers) if exchange else 0
    return Standing(
        aggregator.history.round, aggregator.settings.planned_rounds, activity, answered, len(invited), devices
    )


def _state(member: Member, exchange: Exchange | None, invited: bool) -> tuple[str, str]:
    if member.state in _NOT_READY:
        state, why = _NOT_READY[member.state]
        return state, member.reason if member.reason and state in ("declined", "fetching") else why
    if exchange and member.name in exchange.answers:
        return "answered", ""
    if exchange and member.name in exchange.owing:
        return "working", ""
    if member.receipt == "stale":
        return "late", "Its last answer came after the round had closed."
    if member.receipt:
        return "refused", f"Its last answer was refused: {member.receipt}."
    if not exchange:
        return "waiting", "It is ready, and no round is open."
    if invited:
        return "waiting", "It dropped out of this round, and is ready for the next."
    return "not sampled", "It is ready, and not in this round's cohort."
