"""When a device should sit out."""

from ...core.errors import DeclinedError
from ...core.notices import describe, notice
from ..meters.memory import available_bytes, resident_bytes
from ..meters.sensors import Condition
from .kit import Options

_ENGINE_BYTES = 20 << 20  # a session, and the code of its kernels
_SLACK = 1.15  # allocators round up, and kernels keep workspace
_COOLED_BY_C = 5


def _declined(kind: str, **numbers: int) -> DeclinedError:
    obstacle = notice(kind, None, **numbers)
    return DeclinedError(describe(obstacle), notice=obstacle)


def check_memory(run_bytes: int, budget_mib: int) -> None:
    """Decline a run that would add `run_bytes`, before any of it is fetched or allocated."""
    needed = round(_SLACK * run_bytes) + _ENGINE_BYTES
    total = resident_bytes() + needed
    if budget_mib and total > budget_mib << 20:
        raise _declined("over budget", needed=total >> 20, budget=budget_mib)
    if (free := available_bytes()) is not None and needed > free:
        raise _declined("short of memory", needed=needed >> 20, free=free >> 20)


class Comfort:
    def __init__(self, options: Options) -> None:
        self._options, self._hot = options, False

    def check(self, condition: Condition) -> None:
        """Once too hot, a device waits until it is clearly cooler, so that it does not flap."""
        resume_c = self._options.max_temperature_c - _COOLED_BY_C
        hottest_c = resume_c if self._hot else self._options.max_temperature_c
        self._hot = condition.temperature_c is not None and condition.temperature_c >= hottest_c
        if self._hot:
            raise _declined("too hot", celsius=round(condition.temperature_c or 0), resume_celsius=round(resume_c))
        if condition.battery_percent is not None and condition.battery_percent < self._options.min_battery_percent:
            raise _declined("low battery", percent=round(condition.battery_percent))
