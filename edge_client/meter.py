"""What this process spends."""

import resource
import sys
import time
from pathlib import Path

from ..core.link import Traffic
from ..core.messages import Usage


def peak_rss_kib() -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    # On Linux ru_maxrss starts from the parent's peak.
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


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
            cpu_us=round((self._cpu_s - since_s) * 1e6),
            peak_rss_kib=peak_rss_kib(),
        )
