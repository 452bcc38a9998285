"""What this process spends between one answer and the next, by activity."""

import time
from dataclasses import dataclass
from typing import Literal

from ...core.mqtt.link import Traffic
from ...core.protocol.messages import Energy, Span, Usage
from .energy import EnergyMeter, Reading
from .memory import HighWater
from .sensors import Sensors

Activity = Literal["setup", "catch_up", "work", "transfer"]
_COVERED = 0.9  # of a span must have been metered, for its energy to count


@dataclass
class _Spent:
    """On one activity. `joules` were measured over `resolved_us`: the pieces that were long enough for the meter."""

    wall_us: int = 0
    cpu_us: int = 0
    peak_rss_kib: int = 0
    joules: float = 0.0
    resolved_us: int = 0

    def span(self) -> Span:
        millijoules = None
        if self.resolved_us and self.resolved_us >= _COVERED * self.wall_us:
            millijoules = max(0, round(1000 * self.joules * self.wall_us / self.resolved_us))
        return Span(self.wall_us, self.cpu_us, self.peak_rss_kib, millijoules)


class Meter:
    def __init__(self, traffic: Traffic, energy: EnergyMeter | None = None, sensors: Sensors | None = None) -> None:
        self._traffic, self._before, self.energy, self.sensors = traffic, Traffic(), energy, sensors
        self._high_water = HighWater()
        self._activity: Activity = "transfer"
        self._spent: dict[str, _Spent] = {}
        self._catch_up_bytes = 0
        self._wall_ns, self._cpu_ns = time.perf_counter_ns(), 0  # start-up counts too
        self._reading = self._reported = energy.reading() if energy else Reading(0, 0)

    def close(self) -> None:
        self._high_water.close()

    def restart(self) -> None:
        """Count for another run."""
        activity = self._activity
        self.usage()
        self._begin(activity)
        self._before, self._reported = Traffic(self._traffic.up, self._traffic.down), self._reading

    def switch(self, activity: Activity, catch_up_bytes: int = 0) -> None:
        self._catch_up_bytes += catch_up_bytes
        if activity != self._activity:
            self._end_span()
            self._begin(activity)

    def usage(self) -> Usage:
        self._end_span()
        spans = {activity: spent.span() for activity, spent in self._spent.items()}
        catch_up_bytes, self._spent, self._catch_up_bytes = self._catch_up_bytes, {}, 0
        self._begin("transfer")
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

    def _begin(self, activity: Activity) -> None:
        self._activity = activity
        if self.energy:
            self.energy.is_working = activity != "transfer"

    def _end_span(self) -> None:
        wall_ns, cpu_ns = time.perf_counter_ns(), time.process_time_ns()
        wall_us, cpu_us = (wall_ns - self._wall_ns) // 1000, (cpu_ns - self._cpu_ns) // 1000
        self._wall_ns, self._cpu_ns = wall_ns, cpu_ns
        spent = self._spent.setdefault(self._activity, _Spent())
        spent.wall_us += wall_us
        spent.cpu_us += cpu_us
        spent.peak_rss_kib = max(spent.peak_rss_kib, self._high_water.take_kib())
        if self.energy:
            before, self._reading = self._reading, self.energy.reading()
            metered_s = self._reading.metered_s - before.metered_s
            if wall_us / 1e6 >= self.energy.resolution_s and metered_s >= _COVERED * wall_us / 1e6:
                spent.joules += (self._reading.joules - before.joules) * wall_us / 1e6 / metered_s
                spent.resolved_us += wall_us

    def _energy_since_reported(self) -> Energy | None:
        joules, metered_s = (now - before for now, before in zip(self._reading, self._reported, strict=True))
        if not self.energy or not metered_s or metered_s < self.energy.resolution_s:
            return None
        self._reported, idle_watts = self._reading, self.energy.idle_watts
        idle_milliwatts = None if idle_watts is None else round(1000 * idle_watts)
        return Energy(max(0, round(1000 * joules)), round(1000 * metered_s), idle_milliwatts)
