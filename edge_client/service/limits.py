"""When a device should sit out."""

from ...core.errors import DeclinedError
from ..meters.memory import available_bytes, resident_bytes
from ..meters.sensors import Condition
from .kit import Options

_ENGINE_BYTES = 20 << 20  # a session, and the code of its kernels
_SLACK = 1.15  # allocators round up, and kernels keep workspace
_COOLED_BY_C = 5


def check_memory(run_bytes: int, budget_mib: int) -> None:
    """Decline a run that would add `run_bytes`, before any of it is fetched or allocated."""
    needed = round(_SLACK * run_bytes) + _ENGINE_BYTES
    total = resident_bytes() + needed
    fix = "Export a smaller model, or with fewer --batch-rows."
    if budget_mib and total > budget_mib << 20:
        raise DeclinedError(f"This run needs an estimated {total >> 20} MiB, over the budget of {budget_mib}. {fix}")
    if (free := available_bytes()) is not None and needed > free:
        raise DeclinedError(f"This run needs an estimated {needed >> 20} MiB more, and {free >> 20} are free. {fix}")


class Comfort:
    def __init__(self, options: Options) -> None:
        self._options, self._hot = options, False

    def check(self, condition: Condition) -> None:
        """Once too hot, a device waits until it is clearly cooler, so that it does not flap."""
        resume_c = self._options.max_temperature_c - _COOLED_BY_C
        hottest_c = resume_c if self._hot else self._options.max_temperature_c
        self._hot = condition.temperature_c is not None and condition.temperature_c >= hottest_c
        if self._hot:
            raise DeclinedError(f"Too hot: {condition.temperature_c:.0f} °C. It goes on below {resume_c:.0f} °C.")
        if condition.battery_percent is not None and condition.battery_percent < self._options.min_battery_percent:
            raise DeclinedError(f"The battery is at {condition.battery_percent}%. It goes on once plugged in.")
