"""Turns what smart plugs publish into energy records. It has no socket and no clock. The rules:

- An interval counts if rounds were under way at both ends, and the plug neither fell silent nor reset its counter.
- Intervals gather into a span, which is recorded once it is long enough for the plug to resolve.
- The idle level is the median power while the device was ready, owed nothing, and had been quiet for a while.
"""

import logging
import math
from collections.abc import Iterable

from ...core.energy_tally import EnergyTally, Reading
from ...core.protocol.messages import EnergySource, Phase
from ..rounds.switchboard import Switchboard
from ..store.database import Store
from .plugs import KINDS, Plug, PlugSample

log = logging.getLogger(__name__)

_SETTLE_S = 10.0
_LONGEST_GAP_S = 330.0  # Tasmota ships with a period of 300 s
_FEWEST_STEPS, _FEWEST_POWER_INTERVALS = 10, 3


class PlugMeter:
    def __init__(self, plug: Plug) -> None:
        self.plug, self._kind = plug, KINDS[plug.kind]
        self.source = EnergySource(plug.kind, "the wall socket, with the power supply's losses")
        self.active_at = -math.inf
        self.idle = EnergyTally(settle_s=0)
        self._span, self._intervals = EnergyTally(settle_s=0), 0
        self._last: tuple[float, float] | None = None

    def add(self, sample: PlugSample, now: float, *, running: bool, resting: bool) -> Reading | None:
        """The span that this sample completes, if any."""
        if sample.watts is not None and resting and now - self.active_at >= _SETTLE_S:
            self.idle.add(sample.watts, 1.0, idle=True)
        counter = self._kind.step_joules > 0
        if (value := sample.total_joules if counter else sample.watts) is None:
            return None
        last, self._last = self._last, (value, now) if running else None
        if not last or not running or (seconds := now - last[1]) > _LONGEST_GAP_S:
            return None
        self._span.add(value - last[0] if counter else (value + last[0]) / 2 * seconds, seconds, idle=False)
        self._intervals += 1
        span = self._span.reading
        if span.metered_s < self._kind.resolution_s or span.joules < _FEWEST_STEPS * self._kind.step_joules:
            return None
        if not counter and self._intervals < _FEWEST_POWER_INTERVALS:
            return None
        self._span, self._intervals = EnergyTally(settle_s=0), 0
        return span


class PlugMeters:
    """Subscribe to `topics`, and offer every delivery to `receive`."""

    def __init__(self, plugs: Iterable[Plug], store: Store) -> None:
        self._store = store
        self._by_device = {plug.device: PlugMeter(plug) for plug in plugs}
        self._by_topic = {topic: meter for meter in self._by_device.values() for topic in meter.plug.topics}
        self.topics = list(self._by_topic)
        self._unheard = set(self._by_device)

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
        if (span := meter.add(sample, now, running=bool(exchange and member), resting=resting)) and exchange:
            round = exchange.stamp.round + 1 if exchange.stamp.phase == Phase.TRAIN else exchange.stamp.round
            self._store.energy.add(round, name, meter.source, **span._asdict(), idle_watts=meter.idle.idle_watts)
        return True
