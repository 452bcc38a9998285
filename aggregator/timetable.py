"""When rounds may start, and when a run ends: `serve --every` and `--until`, `pause` and `resume`."""

import logging
import math
import re
import time
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from ..core.errors import UserError
from ..core.files import PathLike, write_file
from .rounds.end_time import EndTime, next_time_of_day, spoken
from .settings import ENDLESS
from .store.best import best_accuracy
from .store.database import Store, read_run
from .store.tables.facts import Until

log = logging.getLogger(__name__)

_PAUSED = "paused"
_UNITS_S = {"s|secs?|seconds?": 1, "m|mins?|minutes?": 60, "h|hrs?|hours?": 3600, "d|days?": 86400, "w|weeks?": 604800}
_NUMBER = r"(\d{1,9}(?:\.\d+)?|\.\d+)"
_DURATION = re.compile("".join(rf"(?:{_NUMBER}\s*(?:{unit})\s*)?" for unit in reversed(_UNITS_S)))
_LONGEST_S = 3650 * 86400


def _duration_s(text: str) -> float | None:
    if not text or not (match := _DURATION.fullmatch(text)):
        return None
    parts = zip(match.groups("0"), reversed(_UNITS_S.values()), strict=True)
    total_s = sum(float(count) * unit_s for count, unit_s in parts)
    return total_s if total_s <= _LONGEST_S else None


def parse_every(every: str | float) -> float:
    text = str(every).strip().lower()
    if re.fullmatch(_NUMBER, text):
        text += "s"
    if (seconds := _duration_s(text)) is None:
        raise UserError(f"--every is {every!r}. Give a time of up to ten years, such as 30s, 10m or 1h30m.")
    return seconds


def parse_until(until: str | float) -> Until:
    text = str(until).strip().lower()
    if text == "never":
        return Until()
    if (seconds := _duration_s(text)) is not None:
        return Until(text, time.time() + seconds)
    if share := re.fullmatch(rf"{_NUMBER}\s*(%?)", text):
        if 0 < (accuracy := float(share[1]) / (100 if share[2] else 1)) <= 1:
            return Until(text, accuracy=accuracy)
    else:
        with suppress(ValueError):
            return Until(text, next_time_of_day(text))
        with suppress(ValueError, OverflowError):
            return Until(text, datetime.fromisoformat(text.upper()).timestamp())
    raise UserError(
        f"--until is {until!r}. Give a length (7d), a time of day (06:00), a date (2030-01-31 06:00), "
        "an accuracy (95%), or never."
    )


def set_timetable(store: Store, every_s: float | None, until: Until | None, *, rounds_chosen: bool) -> None:
    """Store what was given; the rest stays as it was. The same `until` keeps its first meaning, so a restart is safe.

    Unless the number of rounds was chosen, `until` lifts it from a run that is new or has reached it.
    """
    settings = store.settings
    if every_s is not None:
        store.facts.every_s = every_s
    stored = store.facts.until
    if until and (stored is None or until.text != stored.text):
        if until.time is not None and until.time <= time.time():
            raise UserError(f"--until {until.text} has passed: it is {spoken(time.time())} here. Give a later time.")
        if until.accuracy and not (settings.evaluate_every and store.bundle.manifest.rows.tallied_classes):
            raise UserError("An accuracy as --until needs a classifier, and --evaluate-every above 0. Or give a time.")
        store.facts.until = until
        is_new = store.facts.attempt < 0
        if not rounds_chosen and (is_new or store.round >= settings.rounds):
            schedule = "constant" if settings.schedule == "constant" else "endless"
            store.settings = replace(settings, rounds=ENDLESS, schedule=schedule)
    store.commit()


class Timetable:
    """`hold` says why no round may start, or is empty."""

    def __init__(self, store: Store) -> None:
        self._store, self._every_s = store, store.facts.every_s
        self._until, self._marker = store.facts.until or Until(), store.folder / _PAUSED
        self._next_at = math.inf
        self.hold, self._end = "", None
        if self._until.time is not None:
            self._end = EndTime(store, self._until, is_length=_duration_s(self._until.text) is not None)
        if self.is_over():
            log.info("This run has reached --until %s. To train on, give another value.", self._until.text)
        elif self._end:
            log.info("The run ends at %s.", spoken(self._end.time))

    def is_out_of_time(self) -> bool:
        return bool(self._end and self._end.has_come())

    def is_over(self) -> bool:
        wanted = self._until.accuracy
        return self.is_out_of_time() or bool(wanted and (best_accuracy(self._store) or 0) >= wanted)

    def may_start(self, now: float) -> bool:
        """If so, the interval to the next round begins."""
        if self._next_at == math.inf:  # a restart must not bring the next round forward
            latest = self._store.rounds.latest()
            committed_at = latest.time if latest and latest.time else 0
            self._next_at = now + self._every_s - max(0, time.time() - committed_at)
        was, paused = self.hold, self._marker.exists()
        if paused != (was == _PAUSED):
            log.info("Paused. To go on: edgemapo resume %s" if paused else "Resumed %s.", self._store.folder)
        if paused:
            self.hold = _PAUSED
        elif now < self._next_at:
            self.hold = f"next round at {spoken(time.time() + self._next_at - now)}"
        else:
            self.hold, self._next_at = "", now + self._every_s
        return not self.hold


def pause(run: PathLike) -> None:
    """Start no round after the current one until `resume`, even if the aggregator restarts."""
    with read_run(run) as store:
        write_file(store.folder / _PAUSED, "")


def resume(run: PathLike) -> None:
    with read_run(run) as store:
        (store.folder / _PAUSED).unlink(missing_ok=True)
