"""Processes whose memory is watched from outside. Linux only."""

import json
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from edgemapo.core.errors import UserError

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_POLL_S = 0.05  # the kernel keeps the peak between polls, so they can be rare
_POLLS_PER_SEARCH = 10  # finding children reads all of /proc
_PATIENCE_S = 1800


def status_bytes(pid: int, key: str) -> int:
    """0 once the process has ended."""
    with suppress(OSError, IndexError):
        return 1024 * int(Path(f"/proc/{pid}/status").read_text().split(f"{key}:")[1].split()[0])
    return 0


class Watched:
    """`peak_rss_bytes` is the most that the high-water marks of the process and its children have added up to."""

    def __init__(self, process: subprocess.Popen[bytes], log: Path) -> None:
        self.process, self.log = process, log
        self.peak_rss_bytes = self._polls = 0
        self._children: list[int] = []

    def poll(self) -> None:
        if self.process.poll():
            raise UserError(f"{self.log.name} failed:\n{self.log.with_suffix('.err').read_text()[-2000:]}")
        if self.process.returncode is None:
            if self._polls % _POLLS_PER_SEARCH == 0:
                with suppress(psutil.NoSuchProcess):
                    self._children = [each.pid for each in psutil.Process(self.process.pid).children(recursive=True)]
            self._polls += 1
            total = sum(status_bytes(pid, "VmHWM") for pid in (self.process.pid, *self._children))
            self.peak_rss_bytes = max(self.peak_rss_bytes, total)

    def has_socket(self, status: str) -> bool:
        with suppress(psutil.Error):  # the next poll says why it ended
            return any(each.status == status for each in psutil.Process(self.process.pid).net_connections("tcp"))
        return False

    def stop(self) -> None:
        """Ask first, so that an aggregator ends its broker."""
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        self.process.kill()
        self.process.wait()

    def result(self) -> dict[str, Any]:
        """The JSON that it prints, once it has ended."""
        watch_to_end([self])
        return json.loads(self.log.read_text())


@contextmanager
def started(command: Sequence[object], log: Path, environment: Mapping[str, str]) -> Iterator[Watched]:
    with log.open("wb") as out, log.with_suffix(".err").open("wb") as err:
        words = list(map(str, command))
        process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=out, stderr=err, env=environment)
    watched = Watched(process, log)
    try:
        yield watched
    finally:
        watched.stop()


def watch(processes: Sequence[Watched], until: Callable[[], object]) -> None:
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        for each in processes:
            each.poll()
        if until():
            return
        if time.monotonic() > deadline:
            raise UserError(f"{processes[0].log.name} took over {_PATIENCE_S} s. Ask for fewer --rounds.")
        time.sleep(_POLL_S)


def watch_to_end(processes: Sequence[Watched], on_poll: Callable[[], object] = lambda: None) -> None:
    def ended() -> bool:
        on_poll()
        return all(each.process.returncode is not None for each in processes)

    watch(processes, ended)
