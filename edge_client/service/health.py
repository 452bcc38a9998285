"""What a device with no screen keeps about itself across reboots: a short log, and its last crash."""

import faulthandler
import logging
import os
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

from ...core import VERSION, notices
from ...core.errors import UserError
from ...core.mqtt.address import check_name
from ...core.protocol.messages import Health, Notice
from .outbox import Outbox

log = logging.getLogger(__name__)

_LOG_BYTES = 64 << 10
_CRASH_LETTERS, _MOST_UNWRITTEN = 300, 20
_ENTRIES_SHOWN = 5
_FAULTS = {
    "Aborted": "SIGABRT",
    "Segmentation fault": "SIGSEGV",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating": "SIGFPE",
}
_VERDICTS = {"oom-kill": "killed for memory", "watchdog": "killed by watchdog"}  # systemd's, as kinds of notice


def file_text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip("\0\n ")
    except OSError:
        return ""


def board(root: Path = Path("/")) -> str:
    return file_text(root / "proc/device-tree/model") or f"{platform.system()} {platform.machine()}"


def default_state_folder(name: str) -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "edgemapo", check_name(name))


def latest_trouble(folder: Path) -> str:
    """The last few warnings and crashes in a state folder's log, one of each heading. They may quote the data."""
    text = "\n".join(file_text(folder / name) for name in ("client.log.1", "client.log"))
    latest: dict[str, str] = {}
    for entry in re.finditer(r"(?m)^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d (?!Started edgemapo)([^:\n]*).*", text):
        latest.pop(entry[1], None)
        latest[entry[1]] = entry[0]
    return "\n".join(list(latest.values())[-_ENTRIES_SHOWN:])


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
    """While entered, warnings go to `client.log`. A `running` file that is still there at start-up means a crash.

    The log and `last-crash` may quote the data, so they are only written. The aggregator gets the outbox.
    """

    def __init__(self, folder: Path) -> None:
        self._log, self._running, self._crash = folder / "client.log", folder / "running", folder / "last-crash"
        self._exit = folder / "last-exit"  # the service writes systemd's verdict here
        self._board, self._outbox = board(), Outbox(folder / "notices.json")

    def __enter__(self) -> Self:
        self._handler = _LogFile(self._log)
        self._handler.setLevel(logging.WARNING)
        self._handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        logging.getLogger("edgemapo").addHandler(self._handler)
        logging.getLogger("edgemapo").addHandler(self._outbox)
        if self._running.exists():
            fault = file_text(self._running)[:2000]
            cause = fault.partition("\n")[0] or "killed, or the power was cut"
            verdict = file_text(self._exit)[:_CRASH_LETTERS]
            cause = f"{cause} ({verdict})" if verdict else cause
            self._record(_sudden_end(fault, verdict), cause, fault, "before this start")
        self._undo = ExitStack()
        with suppress(OSError):  # a device that cannot note its crashes can still train
            self._exit.unlink(missing_ok=True)
            faults = self._undo.enter_context(self._running.open("w"))
            if not faulthandler.is_enabled():
                faulthandler.enable(faults)  # a segfault or the watchdog's abort leaves its stack there
                self._undo.callback(faulthandler.disable)
        self._write(f"Started edgemapo {VERSION} on {self._board}.")
        self._outbox.add(Notice("started"))
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        if isinstance(error, Exception):
            detail = "" if isinstance(error, UserError) else "".join(traceback.format_exception(error))[-2000:]
            self._record(notices.notice_of(error, otherwise="crashed"), f"{type(error).__name__}: {error}", detail, "")
        self._undo.close()
        with suppress(OSError):
            self._running.unlink()
        logging.getLogger("edgemapo").removeHandler(self._handler)
        logging.getLogger("edgemapo").removeHandler(self._outbox)
        self._handler.close()

    def health(self, rows: int | None) -> Health:
        return Health(VERSION, self._board, rows, last_crash=self._outbox.last_crash, journal=self._outbox.journal)

    def _write(self, text: str) -> None:
        self._handler.handle(logging.makeLogRecord({"msg": text}))

    def _record(self, notice: Notice, cause: str, detail: str, when: str) -> None:
        heading = f"Crashed {when}" if when else "Crashed"
        self._write(f"{heading}: {cause}\n{detail}".strip())
        self._outbox.add(notice, is_crash=True)
        with suppress(OSError):  # the card may be full
            self._crash.write_text(f"{time.strftime('%Y-%m-%d %H:%M')} {cause}"[:_CRASH_LETTERS], errors="replace")


def _sudden_end(fault: str, verdict: str) -> Notice:
    """From what faulthandler wrote, and what the service saw."""
    frames = re.findall(r'File "(.+)", line ([0-9]+)', fault.partition("Current thread")[2] or fault)
    place = next(filter(None, (notices.place(file, int(line)) for file, line in frames)), "")
    signal = next((name for words, name in _FAULTS.items() if words in fault.partition("\n")[0]), "")
    kind = _VERDICTS.get(verdict.partition(" ")[0], "crashed" if fault else "killed")
    return Notice(kind, error=signal, place=place)
