"""What every energy reader provides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ....core.protocol.messages import EnergySource
from ..sampling import Run, run_command

Sample = Sequence[float]


class AbsentError(Exception):
    """This machine has no such sensor. One that is there but unusable is a UserError, with the fix."""


@dataclass(frozen=True)
class Machine:
    """Where readers look. `shunt_ohms` is 0 to trust the driver's value."""

    root: Path = Path("/")
    shunt_ohms: float = 0.0
    run: Run = run_command


def trapezoid(before: Sample, after: Sample, seconds: float) -> float:
    """Joules between two samples of watts, each with one number for each rail."""
    return (sum(before) + sum(after)) / 2 * seconds


@dataclass(frozen=True)
class Gauge:
    """`read` gives None while there is nothing to measure, as with a battery on charge. It may raise or hang."""

    source: EnergySource
    read: Callable[[], Sample | None]
    period_s: float
    resolution_s: float
    joules: Callable[[Sample, Sample, float], float] = trapezoid
    idle_watts: float | None = None
    caveat: str = ""
