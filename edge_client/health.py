"""What a device with no screen keeps about itself across reboots: a short log, and its last crash."""

import faulthandler
import logging
import platform
import re
import time
import traceback
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Self

from ..core import VERSION
from ..core.errors import UserError
from ..core.messages import Health

log = logging.getLogger(__name__)

_LOG_BYTES, _SENT_BYTES = 64 << 10, 4 << 10


def file_text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip("\0\n ")
    except OSError:
        return ""


def board(root: Path = Path("/")) -> str:
    return file_text(root / "proc/device-tree/model") or f"{platform.system()} {platform.machine()}"


class Journal:
    """While entered, warnings go to `client.log`. A `running` file that is still there at start-up means a crash."""

    def __init__(self, folder: Path) -> None:
        self._log, self._running, self._crash = folder / "client.log", folder / "running", folder / "last-crash"
        self._exit = folder / "last-exit"  # the service writes systemd's verdict here
        self._board = board()

    def __enter__(self) -> Self:
        self._handler = RotatingFileHandler(self._log, maxBytes=_LOG_BYTES, backupCount=1)
        self._handler.setLevel(logging.WARNING)
        self._handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        logging.getLogger("edgemapo").addHandler(self._handler)
        if self._running.exists():
            fault = file_text(self._running)[:2000]
            cause = fault.partition("\n")[0] or "killed, or the power was cut"
            verdict = file_text(self._exit)
            self._record(f"{cause} ({verdict})" if verdict else cause, fault, "before this start")
        self._exit.unlink(missing_ok=True)
        self._faults = self._running.open("w")
        self._own_faults = not faulthandler.is_enabled()
        if self._own_faults:  # a segfault, an illegal instruction or the watchdog's abort leaves its stack there
            faulthandler.enable(self._faults)
        self._write(f"Started edgemapo {VERSION} on {self._board}.")
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        if isinstance(error, Exception):
            detail = "" if isinstance(error, UserError) else "".join(traceback.format_exception(error))[-2000:]
            self._record(f"{type(error).__name__}: {error}", detail, "")
        if self._own_faults:
            faulthandler.disable()
        self._faults.close()
        self._running.unlink(missing_ok=True)
        logging.getLogger("edgemapo").removeHandler(self._handler)
        self._handler.close()

    def health(self, rows: int | None) -> Health:
        text = "\n".join(filter(None, map(file_text, (self._log.with_suffix(".log.1"), self._log))))
        starts = [match.start() for match in re.finditer(r"(?m)^\S+ \S+ Started edgemapo", text)]
        text = text[starts[-3] :] if len(starts) > 3 else text  # older starts would only pad each run's bytes
        tail = text if len(text) <= _SENT_BYTES else text[-_SENT_BYTES:].partition("\n")[2]
        return Health(VERSION, self._board, rows, file_text(self._crash), tail)

    def _write(self, text: str) -> None:
        self._handler.handle(logging.makeLogRecord({"msg": text}))

    def _record(self, cause: str, detail: str, when: str) -> None:
        self._write(f"Crashed{' ' * bool(when)}{when}: {cause}\n{detail}".strip())
        with suppress(OSError):  # the cause may be a full card
            self._crash.write_text(f"{time.strftime('%Y-%m-%d %H:%M')} {cause}"[:300])
