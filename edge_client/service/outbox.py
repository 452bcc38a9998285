"""The notices that a device keeps across restarts, for `fleet logs`. They stand in for the lines of its own log."""

import dataclasses
import json
import logging
import time
from contextlib import suppress
from pathlib import Path

from ...core import notices
from ...core.protocol.messages import MOST_NOTICES, Notice
from ...core.protocol.schema import parse

FORMAT = 1
_STARTS_KEPT = 3  # older starts would only pad each run's bytes


@dataclasses.dataclass(frozen=True)
class _Stored:
    format: int = FORMAT
    journal: tuple[Notice, ...] = ()
    last_crash: Notice | None = None


class Outbox(logging.Handler):
    """Takes from each warning its notice or, failing that, its place. It never reads the text."""

    def __init__(self, path: Path) -> None:
        super().__init__(logging.WARNING)
        self._path, stored = path, _Stored()
        with suppress(OSError, ValueError, RecursionError):  # they are only a copy of what the log says
            stored = parse(_Stored, json.loads(path.read_bytes()))
        self.journal = tuple(map(notices.checked, stored.journal))
        self.last_crash = stored.last_crash and notices.checked(stored.last_crash)

    def emit(self, record: logging.LogRecord) -> None:
        unclassified = Notice("warning", place=notices.place(record.pathname, record.lineno))
        self.add(getattr(record, "notice", unclassified))

    def add(self, notice: Notice, *, is_crash: bool = False) -> None:
        notice = notices.checked(dataclasses.replace(notice, time=int(time.time())))
        journal = (*self.journal, notice)[-MOST_NOTICES:]
        starts = [index for index, each in enumerate(journal) if each.kind == "started"]
        self.journal = journal[starts[-_STARTS_KEPT] :] if len(starts) > _STARTS_KEPT else journal
        if is_crash:
            self.last_crash = notice
        with suppress(OSError):  # the card may be full
            self._path.write_text(json.dumps(dataclasses.asdict(_Stored(FORMAT, self.journal, self.last_crash))))
