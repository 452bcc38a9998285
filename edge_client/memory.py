"""Memory, as the kernel counts it."""

import resource
import sys
from pathlib import Path


def _kib(path: str, key: str) -> int | None:
    try:
        return int(Path(path).read_bytes().partition(f"{key}:".encode())[2].split(None, 1)[0])
    except (OSError, IndexError):
        return None


def peak_rss_kib() -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    # On Linux ru_maxrss starts from the parent's peak, so it is second best.
    return _kib("/proc/self/status", "VmHWM") or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def available_bytes() -> int | None:
    kib = _kib("/proc/meminfo", "MemAvailable")
    return kib and 1024 * kib
