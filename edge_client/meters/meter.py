"""What this process spends between one answer and the next, by activity."""

import time
from typing import Literal

from ...core.mqtt.link import Traffic
from ...core.protocol.messages import Energy, Span, Usage
from .energy import EnergyMeter, Reading
from .memory import HighWater
from .sensors import Sensors

Activity = Literal["catch_up", "work", "transfer"]
_COVERED = 0.9  # of a span must have been metered, for its energy to count


class Meter:
    def __init__(self, traffic: Traffic, energy: EnergyMeter | None = None, sensors: Sensors | None = None) -> None:
        self._traffic, self._before, self.energy, self.sensors = traffic, Traffic(), energy, sensors
        self._high_water = HighWater()
        self._activity: Activity = "transfer"
        self._spans: dict[str, Span] = {}
        self._catch_up_bytes = 0
        self._wall_ns, self._cpu_ns = time.perf_counter_ns(), 0  # start-up counts too
        self._reading = self._reported = energy.reading() if energy else Reading(0, 0)

    def close(self) -> None:
        self._high_water.close()

    def restart(self) -> None:
        """Count for another run."""
        self.usage()
        self._before, self._reported = Traffic(self._traffic.up, self._traffic.down), self._reading

    def switch(self, activity: Activity, catch_up_bytes: int = 0) -> None:
        self._catch_up_bytes += catch_up_bytes
        if activity != self._activity:
            self._end_span()
            self._activity = activity

    def usage(self) -> Usage:
        self._end_span()
        spans, catch_up_bytes = self._spans, self._catch_up_bytes
        self._activity, self._spans, self._catch_up_bytes = "transfer", {}, 0
        condition = self.sensors and self.sensors.condition()
        temperature_c = condition.temperature_c if condition else None
        return Usage(
            self._traffic.up - self._before.up,
            self._traffic.down - self._before.down,
            catch_up_bytes,
            **spans,
            swap_kib=self._high_water.swap_kib,
            temperature_c=None if temperature_c is None else round(temperature_c),
            throttled=condition.throttled if condition else None,
            energy=self._energy_since_reported(),
        )

    def _end_span(self) -> None:
        wall_ns, cpu_ns = time.perf_counter_ns(), time.process_time_ns()
        wall_us, cpu_us = (wall_ns - self._wall_ns) // 1000, (cpu_ns - self._cpu_ns) // 1000
        self._wall_ns, self._cpu_ns, peak_kib, millijoules = wall_ns, cpu_ns, self._high_water.take_kib(), None
        if self.energy:
            before, self._reading = self._reading, self.energy.reading()
            metered_s = self._reading.metered_s - before.metered_s
            if wall_us / 1e6 >= self.energy.resolution_s and metered_s >= _COVERED * wall_us / 1e6:
                millijoules = max(0, round(1000 * (self._reading.joules - before.joules) * wall_us / 1e6 / metered_s))
        if earlier := self._spans.get(self._activity):
            wall_us, cpu_us = wall_us + earlier.wall_us, cpu_us + (earlier.cpu_us or 0)
            peak_kib = max(peak_kib, earlier.peak_rss_kib or 0)
            resolved = millijoules is not None and earlier.millijoules is not None
            millijoules = (millijoules or 0) + (earlier.millijoules or 0) if resolved else None
        self._spans[self._activity] = Span(wall_us, cpu_us, peak_kib, millijoules)

    def _energy_since_reported(self) -> Energy | None:
        joules, metered_s = (now - before for now, before in zip(self._reading, self._reported, strict=True))
        if not self.energy or not metered_s or metered_s < self.energy.resolution_s:
            return None
        self._reported, idle_watts = self._reading, self.energy.idle_watts
        idle_milliwatts = None if idle_watts is None else round(1000 * idle_watts)
        return Energy(max(0, round(1000 * joules)), round(1000 * metered_s), idle_milliwatts)
