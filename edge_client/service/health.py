"""What a device with no screen keeps about itself across reboots: a short log, and its last crash."""

import faulthandler
import logging
import platform
import re
import sys
import time
import traceback
from collections import deque
from contextlib import ExitStack, suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Self

from ...core import VERSION
from ...core.errors import UserError
from ...core.protocol.messages import Health

log = logging.getLogger(__name__)

_LOG_BYTES, _SENT_BYTES = 64 << 10, 4 << 10
_CRASH_LETTERS, _MOST_UNWRITTEN = 300, 20


def file_text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip("\0\n ")
    except OSError:
        return ""


def board(root: Path = Path("/")) -> str:
    return file_text(root / "proc/device-tree/model") or f"{platform.system()} {platform.machine()}"


class _LogFile(RotatingFileHandler):
    """Lines that the card refuses wait in `unwritten`, and are tried again with the next."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, maxBytes=_LOG_BYTES, backupCount=1, encoding="utf-8", errors="replace", delay=True)
        self.unwritten: deque[logging.LogRecord] = deque(maxlen=_MOST_UNWRITTEN)

    def emit(self, record: logging.LogRecord) -> None:
        waiting = [*self.unwritten, record]
        self.unwritten.clear()
        for each in waiting:
            super().emit(each)

    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(sys.exception(), OSError):
            return super().handleError(record)
        self.unwritten.append(record)
        stream, self.stream = self.stream, None  # pyright: ignore[reportAttributeAccessIssue]
        if stream:
            with suppress(OSError):  # or its buffer would write the line a second time
                stream.close()


class Journal:
    """While entered, warnings go to `client.log`. A `running` file that is still there at start-up means a crash."""

    def __init__(self, folder: Path) -> None:
        self._log, self._running, self._crash = folder / "client.log", folder / "running", folder / "last-crash"
        self._exit = folder / "last-exit"  # the service writes systemd's verdict here
        self._board, self._last_crash = board(), file_text(self._crash)[:_CRASH_LETTERS]

    def __enter__(self) -> Self:
        self._handler = _LogFile(self._log)
        self._handler.setLevel(logging.WARNING)
        self._handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        logging.getLogger("edgemapo").addHandler(self._handler)
        if self._running.exists():
            fault = file_text(self._running)[:2000]
            cause = fault.partition("\n")[0] or "killed, or the power was cut"
            verdict = file_text(self._exit)[:_CRASH_LETTERS]
            self._record(f"{cause} ({verdict})" if verdict else cause, fault, "before this start")
        self._undo = ExitStack()
        with suppress(OSError):  # a device that cannot note its crashes can still train
            self._exit.unlink(missing_ok=True)
            faults = self._undo.enter_context(self._running.open("w"))
            if not faulthandler.is_enabled():
                faulthandler.enable(faults)  # a segfault or the watchdog's abort leaves its stack there
                self._undo.callback(faulthandler.disable)
        self._write(f"Started edgemapo {VERSION} on {self._board}.")
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        if isinstance(error, Exception):
            detail = "" if isinstance(error, UserError) else "".join(traceback.format_exception(error))[-2000:]
            self._record(f"{type(error).__name__}: {error}", detail, "")
        self._undo.close()
        with suppress(OSError):
            self._running.unlink()
        logging.getLogger("edgemapo").removeHandler(self._handler)
        self._handler.close()

    def health(self, rows: int | None) -> Health:
        written = map(file_text, (self._log.with_suffix(".log.1"), self._log))
        text = "\n".join(filter(None, [*written, *map(self._handler.format, self._handler.unwritten.copy())]))
        starts = [match.start() for match in re.finditer(r"(?m)^\S+ \S+ Started edgemapo", text)]
        text = text[starts[-3] :] if len(starts) > 3 else text  # older starts would only pad each run's bytes
        tail = text if len(text) <= _SENT_BYTES else text[-_SENT_BYTES:].partition("\n")[2]
        return Health(VERSION, self._board, rows, self._last_crash, tail)

    def _write(self, text: str) -> None:
        self._handler.handle(logging.makeLogRecord({"msg": text}))

    def _record(self, cause: str, detail: str, when: str) -> None:
        heading = f"Crashed {when}" if when else "Crashed"
        self._write(f"{heading}: {cause}\n{detail}".strip())
        self._last_crash = f"{time.strftime('%Y-%m-%d %H:%M')} {cause}"[:_CRASH_LETTERS]
        with suppress(OSError):  # the card may be full
            self._crash.write_text(self._last_crash, errors="replace")
