"""Energy readers for the board itself: the Pi 5's PMIC, RAPL, and an estimate from CPU use."""

import re
import time

from ....core.errors import UserError
from ....core.protocol.messages import EnergySource
from ...service.health import board, file_text
from ..sampling import number
from .gauge import AbsentError, Gauge, Machine, Sample

_RAIL = re.compile(r"(\w+)_([AV]) +(?:current|volt)\(\d+\)=(-?[\d.]+)[AV]")

# Published watts when idle, and with all four cores busy. The Pi 5's are the mean of its two chip revisions.
_BOARD_WATTS = {
    "Raspberry Pi Zero 2": (0.6, 2.75),
    "Raspberry Pi 3 Model B Plus": (1.9, 5.1),
    "Raspberry Pi 4 Model B": (2.7, 6.4),
    "Raspberry Pi 5 Model B": (2.85, 9.35),
}
_CORES = 4


def pmic(machine: Machine) -> Gauge:
    if not re.match(r"Raspberry Pi (Compute Module )?5", board(machine.root)):
        raise AbsentError

    def read() -> Sample:
        values = {(rail, unit): float(v) for rail, unit, v in _RAIL.findall(machine.run("vcgencmd", "pmic_read_adc"))}
        watts = [amps * values[rail, "V"] for (rail, unit), amps in values.items() if unit == "A"]
        if not watts:
            raise ValueError("vcgencmd listed no rails")
        return watts

    try:
        read()
    except (OSError, ValueError, KeyError) as error:
        raise UserError(f"{error}. Install raspi-utils, and add this user to the `video` group.") from None
    return Gauge(EnergySource("pmic", "the board's rails, without USB, HATs or regulator losses"), read, 0.5, 2.5)


def rapl(machine: Machine) -> Gauge:
    """Packages only: `core` and `uncore` lie inside them, and `psys` and the mmio zones count them again."""
    zones = sorted(machine.root.glob("sys/class/powercap/intel-rapl:*"))
    packages = [zone for zone in zones if file_text(zone / "name").startswith("package")]
    if not packages:
        raise AbsentError
    ranges_uj = [number(zone / "max_energy_range_uj") for zone in packages]

    def read() -> Sample:
        return [number(zone / "energy_uj") for zone in packages]

    def joules(before: Sample, after: Sample, _: float) -> float:
        """A reset looks like a wrap that took an impossible power, and the tally drops such an interval."""
        return sum((new - old) % size for old, new, size in zip(before, after, ranges_uj, strict=True)) / 1e6

    try:
        read()
    except PermissionError:
        fix = "Run `sudo chmod a+r /sys/class/powercap/intel-rapl:*/energy_uj` after each boot."
        raise UserError(f"Only root may read the counters. {fix}") from None
    return Gauge(EnergySource("rapl", "the CPU package"), read, 0.1, 0.5, joules)


def estimate(machine: Machine) -> Gauge:
    """Linear in this process's CPU time, which can be read everywhere."""
    name = board(machine.root)
    known = [watts for model, watts in _BOARD_WATTS.items() if name.startswith(model)]
    if not known:
        raise AbsentError
    idle_watts, busy_watts = known[0]

    def joules(before: Sample, after: Sample, seconds: float) -> float:
        return idle_watts * seconds + (busy_watts - idle_watts) * (after[0] - before[0]) / _CORES

    source = EnergySource("estimate", "the whole board, modelled from CPU time", estimated=True)
    caveat = "It may be 30% out. To measure, fit an INA219 or use a smart plug."
    return Gauge(source, lambda: [time.process_time()], 0.1, 0.5, joules, idle_watts, caveat)
