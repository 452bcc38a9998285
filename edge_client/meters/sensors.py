"""Temperature, throttling and charge, sampled in the background."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from ..service.health import board, file_text
from .gauges.battery import discharging, termux_status, unplugged
from .sampling import Run, Sampler, number, run_command

T = TypeVar("T")

_STALE_S = 60.0
_TERMUX_PERIOD_S, _TERMUX_RETRY_S = 20.0, 300.0
_PROCESSOR_ZONES = ("cpu", "soc", "x86_pkg")


class Condition(NamedTuple):
    """`throttled` holds the bits of `vcgencmd get_throttled`. `battery_percent` is None while plugged in."""

    temperature_c: float | None = None
    throttled: int | None = None
    battery_percent: int | None = None


def _or_unknown(read: Callable[[], T]) -> T | None:
    try:
        return read()
    except (OSError, ValueError, LookupError, TypeError):
        return None


class Sensors:
    """All is unknown until the first sample, and again if a sensor hangs: an old value must not keep a device out."""

    def __init__(self, root: Path = Path("/"), *, run: Run = run_command, period_s: float = 2.0) -> None:
        self._root, self._run = root, run
        self._is_pi = board(root).startswith("Raspberry Pi")
        self._latest = Condition(), 0.0
        self._phone, self._phone_due_s = Condition(), 0.0
        self._sampler = Sampler("sensors", self._sample, period_s)

    def condition(self) -> Condition:
        """Never blocks or raises."""
        condition, sampled_s = self._latest
        return condition if time.monotonic() - sampled_s < _STALE_S else Condition()

    def close(self) -> None:
        self._sampler.close()

    def _sample(self) -> None:
        temperature_c, percent = _or_unknown(self._temperature_c), _or_unknown(self._battery_percent)
        self._ask_termux()
        condition = Condition(
            self._phone.temperature_c if temperature_c is None else temperature_c,
            _or_unknown(self._throttled) if self._is_pi else None,
            self._phone.battery_percent if percent is None else percent,
        )
        self._latest = condition, time.monotonic()

    def _temperature_c(self) -> float:
        """The processor's hottest zone, or the first zone if none is named for the processor."""
        zones = sorted(self._root.glob("sys/class/thermal/thermal_zone*"))
        named = [zone for zone in zones if file_text(zone / "type").lower().startswith(_PROCESSOR_ZONES)]
        values = [_or_unknown(lambda zone=zone: number(zone / "temp") / 1000) for zone in named or zones[:1]]
        return max(value for value in values if value is not None and -40 < value < 150)

    def _throttled(self) -> int:
        return int(self._run("vcgencmd", "get_throttled").partition("throttled=")[2], 16)

    def _battery_percent(self) -> int:
        return max(min(100, max(0, number(battery / "capacity"))) for battery in discharging(self._root))

    def _ask_termux(self) -> None:
        """Seldom, since each call wakes an Android app."""
        if time.monotonic() < self._phone_due_s:
            return
        self._phone, pause_s = Condition(), _TERMUX_RETRY_S
        with suppress(OSError, ValueError, LookupError, TypeError):
            status = termux_status(self._run)
            percent = int(status["percentage"]) if unplugged(status) else None
            self._phone = Condition(_or_unknown(lambda: float(status["temperature"])), None, percent)
            pause_s = _TERMUX_PERIOD_S
        self._phone_due_s = time.monotonic() + pause_s
