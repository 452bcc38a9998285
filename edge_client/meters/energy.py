"""Finds this machine's energy meter, and keeps its total up to date in the background."""

import logging
import math
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ...core.energy_tally import EnergyTally, Reading
from ...core.errors import UserError
from ...core.notices import notice, warn
from .gauges import battery, board, ina
from .gauges.gauge import AbsentError, Gauge, Machine, Sample
from .sampling import COMMAND_TIMEOUT_S, Sampler

log = logging.getLogger(__name__)

# In the order that `auto` tries them: a sensor that someone fitted comes first.
READERS: dict[str, Callable[[Machine], Gauge]] = {
    "jetson": ina.jetson,
    "ina219": partial(ina.ina2xx, "ina219"),
    "ina226": partial(ina.ina2xx, "ina226"),
    "ina3221": ina.ina3221,
    "pmic": board.pmic,
    "rapl": board.rapl,
    "battery": battery.linux_battery,
    "termux": battery.termux,
    "estimate": board.estimate,
}
CHOICES = ("auto", "none", *READERS)
_PROBE_S = COMMAND_TIMEOUT_S + 1
_IDLE_CORES = 0.05


class Integrator:
    """Turns a gauge's samples into a tally. An interval counts only with a good sample at each end."""

    def __init__(
        self,
        gauge: Gauge,
        clock: Callable[[], float] = time.monotonic,
        cpu_clock: Callable[[], float] = time.process_time,
    ) -> None:
        self.tally = EnergyTally(settle_s=gauge.resolution_s)
        self._gauge, self._clock, self._cpu_clock = gauge, clock, cpu_clock
        self._last: tuple[Sample, float, float] | None = None

    def sample(self, *, is_working: bool = False) -> None:
        """Work that uses little of this process's CPU, as the profiler's does, is still no rest."""
        last, self._last = self._last, None
        if (sample := self._gauge.read()) is None:
            return
        self._last = _, now_s, cpu_s = sample, self._clock(), self._cpu_clock()
        if last and (seconds := now_s - last[1]) <= max(self._gauge.resolution_s, _PROBE_S):
            idle = not is_working and cpu_s - last[2] < _IDLE_CORES * seconds
            self.tally.add(self._gauge.joules(last[0], sample, seconds), seconds, idle=idle)


class EnergyMeter:
    """No call blocks or raises. `resolution_s` is the shortest span over which two readings mean anything."""

    def __init__(self, gauge: Gauge) -> None:
        self.source, self.resolution_s = gauge.source, gauge.resolution_s
        integrator = Integrator(gauge)
        self._tally, self._known_idle_watts = integrator.tally, gauge.idle_watts
        self.is_working = False
        self._sampler = Sampler(
            f"{gauge.source.name} energy meter", lambda: integrator.sample(is_working=self.is_working), gauge.period_s
        )

    def reading(self) -> Reading:
        """The totals at the latest sample."""
        return self._tally.reading

    @property
    def idle_watts(self) -> float | None:
        """The median power of late while this process was at rest, or None if it has not rested long enough."""
        return self._known_idle_watts or self._tally.idle_watts

    def close(self) -> None:
        self._sampler.close()


def _probe(name: str, machine: Machine) -> Gauge | Exception:
    """On a thread that can be left behind, because a read from a stuck bus cannot be interrupted."""
    outcome: list[Gauge | Exception] = []

    def attempt() -> None:
        try:
            (gauge := READERS[name](machine)).read()
            outcome.append(gauge)
        except Exception as error:
            outcome.append(error)

    (thread := threading.Thread(target=attempt, daemon=True)).start()
    thread.join(_PROBE_S)
    return outcome[0] if outcome else TimeoutError("it does not answer. Check its wiring.")


def find_gauge(choice: str, machine: Machine) -> tuple[Gauge | None, list[str]]:
    """The first reader that works, and what is wrong with any that was asked for or is there but does not."""
    if choice not in CHOICES:
        raise UserError(f"There is no energy meter {choice!r}. Use one of {', '.join(CHOICES)}.")
    if not 0 <= machine.shunt_ohms < math.inf:
        raise UserError(f"A shunt cannot be {machine.shunt_ohms} ohms. Give its resistance, such as 0.1 for R100.")
    faults = []
    for name in (name for name in READERS if choice in ("auto", name)):
        if isinstance(found := _probe(name, machine), Gauge):
            return found, faults
        if not isinstance(found, AbsentError):
            faults.append(f"The {name} energy meter cannot be read: {str(found).rstrip('.')}.")
        elif choice == name:
            faults.append(f"This machine has no {name} energy meter. Check its driver, or set the meter to auto.")
    return None, faults


def find_meter(choice: str = "auto", shunt_ohms: float = 0.0, root: Path = Path("/")) -> EnergyMeter | None:
    """Start the meter named by `choice`, one of `CHOICES`. None means that energy is unknown."""
    gauge, faults = find_gauge(choice, Machine(root, shunt_ohms))
    for fault in faults:
        warn(log, notice("meter failed"), "%s", fault)
    if gauge and gauge.caveat:
        warn(log, notice("meter caveat"), "Energy comes from the %s meter. %s", gauge.source.name, gauge.caveat)
    return EnergyMeter(gauge) if gauge else None
