"""Memory, as the kernel counts it.

Linux is read through /proc, so kits need no psutil. It is imported only on systems without /proc, such as a Mac.
"""

import os
import resource
import sys
from contextlib import suppress
from pathlib import Path

_CGROUPS = (  # the controller's name in /proc/self/cgroup, where it is mounted, and its files
    ("", "sys/fs/cgroup", "memory.max", "anon"),
    ("memory", "sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
)


def _number(text: bytes, key: bytes) -> int | None:
    at = text.find(key)
    return None if at < 0 else int(text[at + len(key) : at + len(key) + 30].split(None, 1)[0])


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def status_bytes(key: str) -> int | None:
    """A line of /proc/self/status, such as VmRSS."""
    kib = _number(_read(Path("/proc/self/status")), f"{key}:".encode())
    return kib and 1024 * kib


def lifetime_peak_bytes() -> int:
    # On Linux ru_maxrss starts from the parent's peak, so it is second best.
    unit = 1 if sys.platform == "darwin" else 1024
    return status_bytes("VmHWM") or unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def resident_bytes(root: Path = Path("/")) -> int:
    """What this process holds now."""
    if not (root / "proc").is_dir():
        import psutil

        return psutil.Process().memory_info().rss
    return status_bytes("VmRSS") or lifetime_peak_bytes()


def available_bytes(root: Path = Path("/")) -> int | None:
    """What this process can still take before the machine, or a control group around it, runs out."""
    if not (root / "proc").is_dir():
        import psutil

        return psutil.virtual_memory().available
    kib = _number(_read(root / "proc/meminfo"), b"MemAvailable:")
    room = [] if kib is None else [1024 * kib]
    groups = dict(line.split(":", 2)[1:] for line in _read(root / "proc/self/cgroup").decode().splitlines())
    for controller, mount, limit_file, used_key in _CGROUPS:
        own = Path(groups.get(controller, "/").lstrip("/"))
        for group in (root / mount / each for each in (own, *own.parents)):
            if (limit := _read(group / limit_file).strip()).isdigit():
                used = _number(b"\n" + _read(group / "memory.stat"), f"\n{used_key} ".encode())
                room.append(int(limit) - (used or 0))
    return min(room, default=None)


class HighWater:
    """The kernel's own high-water mark of RSS, reset at each reading. Where it cannot be, it covers the process's life.

    Resetting also lowers what `/usr/bin/time` and `getrusage` say of this process.
    """

    def __init__(self) -> None:
        self._status = self._reset = None
        with suppress(OSError):
            self._status = os.open("/proc/self/status", os.O_RDONLY)
            self._reset = os.open("/proc/self/clear_refs", os.O_WRONLY)
        self.swap_kib: int | None = None

    def take_kib(self) -> int:
        """The peak since the last call."""
        text = b"" if self._status is None else os.pread(self._status, 4096, 0)
        if (peak := _number(text, b"VmHWM:")) is None:
            return lifetime_peak_bytes() // 1024
        self.swap_kib = _number(text, b"VmSwap:")
        if self._reset is not None and peak != _number(text, b"VmRSS:"):
            with suppress(OSError):
                os.write(self._reset, b"5")
        return peak

    def close(self) -> None:
        for descriptor in filter(None, (self._status, self._reset)):
            os.close(descriptor)
