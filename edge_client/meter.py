"""What this process spends."""

import time

from ..core.link import Traffic
from ..core.messages import Span, Usage
from .memory import peak_rss_kib


class Meter:
    def __init__(self, traffic: Traffic) -> None:
        self._traffic, self._before = traffic, Traffic()
        self._cpu_s = time.process_time()

    def restart(self) -> None:
        """Count bytes for another run."""
        self._before = Traffic(self._traffic.up, self._traffic.down)

    def usage(self) -> Usage:
        since_s, self._cpu_s = self._cpu_s, time.process_time()
        return Usage(
            bytes_up=self._traffic.up - self._before.up,
            bytes_down=self._traffic.down - self._before.down,
            work=Span(0, round((self._cpu_s - since_s) * 1e6), peak_rss_kib()),
        )
