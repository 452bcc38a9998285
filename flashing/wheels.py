"""The libraries that a device imports, as wheels for its processor and Python."""

import hashlib
import os
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from fnmatch import fnmatch
from importlib.metadata import version
from pathlib import Path

from ..core.errors import UserError

# Without their dependencies: onnxruntime declares several that only its offline tools import.
LIBRARIES = ("msgpack", "numpy", "onnxruntime", "paho-mqtt", "xxhash", "pillow")
# The runtime links to its CUDA backend, so it needs these files to load even on a Pi. The rest is for export.
_EXECUTORCH = ["executorch==1.7.*", "nvidia-cuda-runtime==13.*"]
_EXECUTORCH_FILES = (
    "*.dist-info/licenses/*",
    "executorch/extension/pybindings/*.so",
    "executorch/lib/libexecutorch*.so",
    "executorch/backends/cuda/libaoti_cuda_shims.so",
    "nvidia/*/lib/libcudart.so.*",
)
PYTHONS = ("3.11", "3.12", "3.13", "3.14")
DEFAULT_PYTHON = "3.13"  # the newest Pi OS has it
MACHINES = ("aarch64", "x86_64")
_GLIBC_MINORS = range(17, 37)  # up to Bookworm's, the oldest system supported


@dataclass(frozen=True)
class Platform:
    python: str
    machine: str = "aarch64"

    def __post_init__(self) -> None:
        if self.machine not in MACHINES:
            raise UserError(f"There is no kit for {self.machine}. Use a 64-bit system: {' or '.join(MACHINES)}.")
        if self.python not in PYTHONS:
            raise UserError(f"There is no kit for Python {self.python}. Use a system with {', '.join(PYTHONS)}.")

    def __str__(self) -> str:
        return f"{self.machine}, Python {self.python}"


def wheels(platform: Platform, engine: str = "onnx", *, reads_text: bool = False) -> list[Path]:
    """Downloaded once. The versions are this machine's, or the newest before them that the device can run."""
    found = _cached([f"{name}<={version(name)}" for name in LIBRARIES], platform)
    if reads_text:
        found += _cached([f"tokenizers<={version('tokenizers')}"], platform)
    return found + _cached(_EXECUTORCH, platform, _EXECUTORCH_FILES) if engine == "executorch" else found


def _cached(wanted: list[str], platform: Platform, only: tuple[str, ...] = ()) -> list[Path]:
    """With `only`, the wheels keep just the files that match one of its patterns."""
    key = hashlib.sha256(str([*wanted, *only]).encode()).hexdigest()[:12]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "edgemapo", "wheels")
    folder = cache / f"{platform.machine}-{platform.python}-{key}"
    if len(list(folder.glob("*.whl"))) < len(wanted):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as aside:
            _download(wanted, platform, aside)
            for wheel in list(Path(aside).iterdir()):
                (_trimmed(wheel, only) if only else wheel).replace(folder / wheel.name)
    return sorted(folder.glob("*.whl"))


def _trimmed(wheel: Path, patterns: tuple[str, ...]) -> Path:
    trimmed = wheel.with_suffix(".trimmed")
    with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(trimmed, "w") as target:
        for member in source.infolist():
            if any(fnmatch(member.filename, pattern) for pattern in patterns):
                target.writestr(member, source.read(member))
    return trimmed


def _download(wanted: list[str], platform: Platform, folder: str) -> None:
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in _GLIBC_MINORS)]
    command = [sys.executable, "-P", "-m", "pip", "download", "--no-deps", "--only-binary=:all:", "--dest", folder]
    command += ["--disable-pip-version-check", "--implementation=cp", f"--python-version={platform.python}"]
    command += [f"--platform={tag}_{platform.machine}" for tag in reversed(tags)]
    result = subprocess.run([*command, *wanted], capture_output=True, text=True)
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2]
        raise UserError(f"Cannot fetch the wheels for {platform}: {cause}. The first flash needs the internet.")
