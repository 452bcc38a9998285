"""A child process that cannot outlive this one, even after kill -9."""

import subprocess
from collections.abc import Sequence
from typing import Any

_EXIT_S = 10


class Child:
    def __init__(self, command: Sequence[str], **options: Any) -> None:
        """It gets its own session, so Ctrl-C reaches only us, and we end it in good order."""
        self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True, **options)
        # The guard's input closes when we die, however we die. Only Linux has a system call for this.
        guard = ["sh", "-c", 'read -r _; kill "$0"', str(self.process.pid)]
        self._guard = subprocess.Popen(guard, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True)

    def poll(self) -> int | None:
        """The exit status, once there is one."""
        if self.process.poll() is not None:
            self._dismiss_guard()  # before another process can be given the id
        return self.process.returncode

    def close(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(_EXIT_S)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self._dismiss_guard()

    def _dismiss_guard(self) -> None:
        if self._guard.returncode is None:
            self._guard.kill()
            self._guard.communicate()
