"""Turns what smart plugs publish into energy records. It has no socket and no clock. The rules:

- An interval counts if the run knew the device at both ends, and the plug neither fell silent nor reset its counter.
- Intervals gather into a span, which is recorded once it is long enough for the plug to resolve.
- A span also ends when the device's stage changes. If it is then too short, or holds two stages, it is unresolved.
- The idle level is the median power while the device was ready, owed nothing, and had been quiet for a while.
"""

import logging
import math
from collections.abc import Iterable
from typing import NamedTuple

from ...core.energy_tally import EnergyTally, Reading
from ...core.protocol.messages import EnergySource, Phase
from ..rounds.roster import Member
from ..rounds.stage_clock import StageClock, divide
from ..rounds.switchboard import Switchboard
from ..store.database import Store
from ..store.tables.stages import Portion, Stage
from .plugs import KINDS, Plug, PlugSample

log = logging.getLogger(__name__)

_SETTLE_S = 10.0
_LONGEST_GAP_S = 330.0  # Tasmota ships with a period of 300 s
_FEWEST_STEPS, _FEWEST_POWER_INTERVALS = 10, 3


class _Counted(NamedTuple):
    """A sample that an interval can start from, and the stages' seconds by then."""

    value: float
    time: float
    stage_s: dict[Stage, float]


class PlugMeter:
    """Keep `clock` at the stage of the plug's device."""

    def __init__(self, plug: Plug) -> None:
        self.plug, self._kind = plug, KINDS[plug.kind]
        self.source = EnergySource(plug.kind, "the wall socket, with the power supply's losses")
        self.active_at = -math.inf
        self.idle, self.clock = EnergyTally(settle_s=0), StageClock()
        self._span, self._intervals = EnergyTally(settle_s=0), 0
        self._span_stage: Stage = "idling"
        self._last: _Counted | None = None

    def add(self, sample: PlugSample, now: float, *, joined: bool, resting: bool) -> list[tuple[Portion, Reading]]:
        """The spans that this sample completes."""
        if sample.watts is not None and resting and now - self.active_at >= _SETTLE_S:
            self.idle.add(sample.watts, 1.0, idle=True)
        counter = self._kind.step_joules > 0
        if (value := sample.total_joules if counter else sample.watts) is None:
            return []
        last, self._last = self._last, _Counted(value, now, self.clock.seconds(now)) if joined else None
        if not last or not joined or (seconds := now - last.time) > _LONGEST_GAP_S:
            return []
        stage_s = self.clock.since(last.stage_s, now)
        ended = [] if stage_s.keys() <= {self._span_stage} else self._end_span(resolved=False)
        self._span.add(value - last.value if counter else (value + last.value) / 2 * seconds, seconds, idle=False)
        if len(stage_s) > 1:
            pieces = {Portion(stage, resolved=False): Reading(0, each_s) for stage, each_s in stage_s.items()}
            mixed = self._take_span()
            return ended + (list(divide(mixed, pieces).items()) if mixed.metered_s else [])
        if stage_s:
            (self._span_stage,) = stage_s
        self._intervals += 1
        span = self._span.reading
        if span.metered_s < self._kind.resolution_s or span.joules < _FEWEST_STEPS * self._kind.step_joules:
            return ended
        if not counter and self._intervals < _FEWEST_POWER_INTERVALS:
            return ended
        return ended + self._end_span(resolved=True)

    def _end_span(self, *, resolved: bool) -> list[tuple[Portion, Reading]]:
        span = self._take_span()
        return [(Portion(self._span_stage, resolved), span)] if span.metered_s else []

    def _take_span(self) -> Reading:
        span, self._span, self._intervals = self._span.reading, EnergyTally(settle_s=0), 0
        return span


def _stage(member: Member | None, board: Switchboard) -> Stage:
    if not member or member.state == "offline":
        return "idling"
    if member.state == "fetching" and not member.account.is_set_up:
        return "setup"
    if board.clock.stage == "profiling" and not (board.exchange and member.name in board.exchange.owing):
        return "idling"
    return board.clock.stage


class PlugMeters:
    """Subscribe to `topics`, offer every delivery to `receive`, and call `follow` after each tick of the run."""

    def __init__(self, plugs: Iterable[Plug], store: Store) -> None:
        self._store = store
        self._by_device = {plug.device: PlugMeter(plug) for plug in plugs}
        self._by_topic = {topic: meter for meter in self._by_device.values() for topic in meter.plug.topics}
        self.topics = list(self._by_topic)
        self._unheard = set(self._by_device)

    def follow(self, board: Switchboard, now: float) -> None:
        for name, meter in self._by_device.items():
            meter.clock.enter(_stage(board.members.get(name), board), now)

    def receive(self, topic: str, payload: bytes, board: Switchboard, now: float) -> bool:
        """Whether the delivery was a plug's. A device's own shows that it is not idle."""
        if not (meter := self._by_topic.get(topic)):
            if meter := self._by_device.get(topic.rpartition("/")[2]):
                meter.active_at = now
            return False
        name, exchange, sample = meter.plug.device, board.exchange, meter.plug.parse(topic, payload)
        if name in self._unheard and sample != PlugSample():
            self._unheard.remove(name)
            log.info("The plug of %s is reporting.", name)
        member = board.members.get(name)
        resting = bool(member and member.state == "ready" and not (exchange and name in exchange.owing))
        for portion, span in meter.add(sample, now, joined=bool(member), resting=resting):
            is_making_round = bool(exchange and exchange.stamp.phase in (Phase.PROBE, Phase.TRAIN))
            round = self._store.round + 1 if is_making_round else self._store.round
            idle_watts = meter.idle.idle_watts
            self._store.energy.add(round, name, meter.source, portion, **span._asdict(), idle_watts=idle_watts)
        return True
