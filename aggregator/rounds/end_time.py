"""When a run's time is up, on a machine whose clock may be corrected while it runs."""

import logging
import time
from dataclasses import replace
from datetime import datetime, timedelta

from ..store.database import Store
from ..store.tables.facts import Until

log = logging.getLogger(__name__)

_CORRECTION_S = 30.0  # a smaller difference between the two clocks is drift
_SAVE_EVERY_S = 60.0


def steady_s() -> float:
    """Seconds since boot, sleep included. Setting the clock does not change it."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def next_time_of_day(text: str) -> float:
    """When the clock next shows `text`, such as 06:00, in Unix seconds. ValueError if it is no time of day."""
    now = datetime.now()
    moment = datetime.combine(now, datetime.strptime(text, "%H:%M").time())
    return (moment if moment > now else moment + timedelta(days=1)).timestamp()


def spoken(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))


class EndTime:
    """The stored `until.time`, which moves when the clock is corrected, so that `until.text` keeps its meaning.

    A correction shows as a difference between the clock and the steady clock. Both readings are stored, so one that
    is made while the aggregator is stopped shows too.
    """

    def __init__(self, store: Store, until: Until, *, is_length: bool) -> None:
        self._store, self._until, self._is_length = store, until, is_length
        now, steady = time.time(), steady_s()
        if until.seen_at is not None and until.seen_steady_s is not None and is_length:
            # After a reboot, only the time since boot is known to have passed.
            passed_s = steady - until.seen_steady_s if steady >= until.seen_steady_s else steady
            self._follow(now - until.seen_at - min(passed_s, max(0.0, now - until.seen_at)))
        self._offset_s = now - steady
        self._save()

    @property
    def time(self) -> float:
        assert self._until.time is not None
        return self._until.time

    def has_come(self) -> bool:
        now, steady = time.time(), steady_s()
        corrected = self._follow(now - steady - self._offset_s)
        self._offset_s = now - steady
        has_come = now >= self.time
        saved_at = self._until.seen_at or 0.0
        if corrected or now - saved_at >= _SAVE_EVERY_S or (has_come and saved_at < self.time):
            self._save()
        return has_come

    def _follow(self, correction_s: float) -> bool:
        """Move the end with the clock, unless it is a date. False if the clock has not moved."""
        if abs(correction_s) < _CORRECTION_S:
            return False
        if self._is_length:
            self._until = replace(self._until, time=self.time + correction_s)
        elif len(self._until.text) <= len("06:00"):
            self._until = replace(self._until, time=next_time_of_day(self._until.text))
        log.warning("The clock has jumped by %+.0f s. The run ends at %s.", correction_s, spoken(self.time))
        return True

    def _save(self) -> None:
        self._store.facts.until = self._until = replace(self._until, seen_at=time.time(), seen_steady_s=steady_s())
