"""Tells systemd, where it runs us, that the client is still making progress (sd_notify)."""

import os
import socket
import time
from contextlib import suppress


class Watchdog:
    def __init__(self) -> None:
        self._target = os.environ.get("NOTIFY_SOCKET")
        self._interval_s = int(os.environ.get("WATCHDOG_USEC", 40_000_000)) / 4e6
        self._due = 0.0

    def feed(self) -> None:
        if self._target and (now := time.monotonic()) >= self._due:
            self._due = now + self._interval_s
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.setblocking(False)
                target = "\0" + self._target[1:] if self._target.startswith("@") else self._target
                channel.sendto(b"READY=1\nWATCHDOG=1", target)
