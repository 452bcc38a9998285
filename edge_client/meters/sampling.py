"""Reads sensors away from the thread that trains, so that one which fails or hangs holds nothing up."""

import logging
import os
import signal
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ...core.notices import notice, warn

log = logging.getLogger(__name__)

Run = Callable[..., str]
COMMAND_TIMEOUT_S = 4.0
_LONGEST_PAUSE_S = 60.0


def run_command(*words: str) -> str:
    """The command's output. Raises OSError if it is missing, fails or hangs."""
    quiet = subprocess.DEVNULL
    with subprocess.Popen(words, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet, start_new_session=True) as child:
        try:
            output = child.communicate(timeout=COMMAND_TIMEOUT_S)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            with suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL)  # Termux's commands are scripts, with children of their own
            raise TimeoutError(f"{words[0]} gave no answer in {COMMAND_TIMEOUT_S:g} s") from None
    if child.returncode:
        raise OSError(f"{words[0]} failed: {' '.join(output.split())[:100]}")
    return output


def number(path: Path) -> int:
    return int(path.read_bytes())


class Sampler:
    """Calls `sample` every `period_s` on a thread of its own, and less and less often while it raises."""

    def __init__(self, name: str, sample: Callable[[], None], period_s: float) -> None:
        self._name, self._sample, self._period_s = name, sample, period_s
        self._closed = threading.Event()
        threading.Thread(target=self._run, name=name, daemon=True).start()

    def close(self) -> None:
        """Does not wait, since the thread may be stuck in a driver."""
        self._closed.set()

    def _run(self) -> None:
        pause_s, warned = 0.0, False
        while not self._closed.wait(pause_s):
            try:
                self._sample()
                pause_s = self._period_s
            except Exception as error:
                pause_s = min(max(2 * pause_s, self._period_s), _LONGEST_PAUSE_S)
                if not warned:  # once only: warnings are written to the card
                    warn(
                        log,
                        notice("meter failed", error),
                        "Cannot read the %s: %s. Training goes on.",
                        self._name,
                        error,
                    )
                warned = True
