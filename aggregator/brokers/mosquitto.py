"""Running a fleet's Mosquitto."""

import logging
import resource
import shutil
import signal
import socket
import subprocess
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

from ...core.errors import UserError
from ..fleet.folder import Fleet
from .child import Child
from .config import CONFIG, PASSWORDS, write_config
from .logins import LOG
from .program import find_program, needed_plugins

log = logging.getLogger(__name__)

_CHECK_S = 0.25
_START_S = 10.0
_LOG_BYTES = 1 << 20
_OPEN_FILES = (10240, 65536)  # a Mac may refuse more than the first, whatever its hard limit says
_SPARE_FILES = 32
_COPY = ".mosquitto"


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _allow_connections(count: int) -> None:
    """Mosquitto inherits our limit of open files, and needs one for each connection."""
    allowed, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _OPEN_FILES:
        if allowed % 2**63 < (wanted := min(wanted, hard % 2**63)):  # no limit can be given as -1
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                allowed = wanted
    if allowed % 2**63 < count + _SPARE_FILES:
        log.warning(
            "The fleet needs %d open files and may have %d, so some devices will be turned away. "
            "Raise the hard limit: `ulimit -Hn`, or LimitNOFILE under systemd.",
            count + _SPARE_FILES,
            allowed,
        )


class _Supervisor:
    def __init__(self, fleet: Fleet, program: Path) -> None:
        self._fleet, self._program = fleet, program
        self._copy = fleet.folder.absolute() / _COPY
        self._log = RotatingFileHandler(fleet.folder / LOG, maxBytes=_LOG_BYTES, backupCount=1)
        self._last_lines: deque[str] = deque(maxlen=3)
        self.stopping = threading.Event()
        self._start()

    def _passwords_version(self) -> tuple[int, int]:
        status = (self._fleet.folder / PASSWORDS).stat()
        return status.st_ino, status.st_mtime_ns

    def _start(self) -> None:
        self._loaded = self._passwords_version()
        command = [str(self._program), "-c", CONFIG]
        self.child = Child(command, cwd=self._fleet.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        self._copier = threading.Thread(target=self._copy_log, args=[self.child.process], daemon=True)
        self._copier.start()

    def _copy_log(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout
        with process.stdout:
            for line in process.stdout:
                self._last_lines.append(line.decode(errors="replace").rstrip())
                self._log.handle(logging.makeLogRecord({"msg": self._last_lines[-1]}))

    def await_start(self) -> None:
        started = self._comes_up()
        if not started and any("Unable to open config file" in line for line in self._last_lines):
            self._start_copy()
            started = self._comes_up()
        if not started:
            raise UserError(f"Mosquitto did not start: {' '.join(self._last_lines)} Check {self._fleet.folder}.")

    def _start_copy(self) -> None:
        """Ubuntu's AppArmor profile for the system's broker goes by the program's path, and allows only /etc/mosquitto.

        A copy is an ordinary program of this user's. It is made at each start, so it has the system's updates.
        """
        log.info("%s may not read the fleet's folder, so a copy of it serves the fleet.", self._program)
        self.child.close()
        self._copy.unlink(missing_ok=True)
        shutil.copyfile(self._program, self._copy)
        self._copy.chmod(0o700)
        self._program = self._copy
        self._start()

    def _comes_up(self) -> bool:
        deadline = time.monotonic() + _START_S
        while not _listening(self._fleet.address.port):
            if self.child.poll() is not None or time.monotonic() > deadline:
                self._copier.join(1)
                return False
            time.sleep(0.02)
        return True

    def supervise(self) -> None:
        while not self.stopping.wait(_CHECK_S):
            if (status := self.child.poll()) is not None:
                log.warning("Mosquitto ended with status %d. Starting it again.", status)
                self._start()
                self.stopping.wait(1)  # it must have its signal handlers before a reload
            elif (version := self._passwords_version()) != self._loaded:
                self._loaded = version
                self.child.process.send_signal(signal.SIGHUP)  # this also drops clients whose password has gone

    def close(self) -> None:
        self.child.close()
        self._copier.join(1)
        self._log.close()
        self._copy.unlink(missing_ok=True)


@contextmanager
def running_mosquitto(fleet: Fleet) -> Iterator[None]:
    """Start it, restart it if it ends, and tell it of new and revoked devices."""
    port = fleet.address.port
    if _listening(port):
        raise UserError(f"Another program listens on the fleet's port, {port}. Stop it first.")
    program = find_program()
    write_config(fleet.folder, port, fleet.local_only, needed_plugins(program))
    fleet.write_access()
    _allow_connections(len(fleet.names()) + len(fleet.plugs()))
    with closing(_Supervisor(fleet, program)) as supervisor:
        supervisor.await_start()
        thread = threading.Thread(target=supervisor.supervise, name="mosquitto", daemon=True)
        thread.start()
        try:
            yield
        finally:
            supervisor.stopping.set()
            thread.join()
