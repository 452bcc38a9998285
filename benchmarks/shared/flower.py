"""Flower's own Python environment, and how to start a process in it."""

import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.shared.watching import ONE_THREAD
from edgemapo.core.errors import UserError

REQUIREMENTS = ("flwr==1.42.0", "torch==2.13.0")
_QUIET = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
_CHECKOUT = Path(__file__).resolve().parents[2]
_DESCRIBE = """
import json, torch, importlib.metadata as m
gpu = torch.version.cuda or torch.version.hip
print(json.dumps({"flower": m.version("flwr"), "torch": torch.__version__, "gpu": gpu}))
"""


def environment() -> Path:
    """The Python of Flower's own environment, which the first call makes."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "edgemapo", "flower")
    python, done = folder / "bin/python", folder / "-".join(REQUIREMENTS)
    if not done.exists():
        print(f"Installing {' and '.join(REQUIREMENTS)} in {folder}.", file=sys.stderr)
        for command in ([sys.executable, "-m", "venv", folder], [python, "-m", "pip", "install", *REQUIREMENTS]):
            if (result := subprocess.run(command, capture_output=True, text=True)).returncode:
                raise UserError(f"Cannot make {folder}. Fix this, or give --flower-python:\n{result.stderr[-1000:]}")
        done.touch()
    return python


def versions(python: Path) -> dict[str, str]:
    result = subprocess.run([python, "-c", _DESCRIBE], capture_output=True, text=True)
    if result.returncode:
        raise UserError(f"{python} lacks Flower or torch. Install {' and '.join(REQUIREMENTS)} in it.")
    found = json.loads(result.stdout)
    if found.pop("gpu"):
        raise UserError(
            f"{python} has torch {found['torch']}, a GPU build, which would double Flower's memory. "
            "Replace it there with the CPU-only build, as PyTorch's installation guide shows."
        )
    return found


def variables_for(folder: Path) -> dict[str, str]:
    """The environment variables of Flower's processes, which keep their files in `folder`."""
    (folder / "edgemapo").mkdir(parents=True)
    for name in ("models", "core"):  # the very same modules; of core they import two small files
        (folder / "edgemapo" / name).symlink_to(_CHECKOUT / name)
    (folder / "benchmarks").symlink_to(_CHECKOUT / "benchmarks")
    return {**os.environ, **ONE_THREAD, **_QUIET, "PYTHONPATH": str(folder), "FLWR_HOME": str(folder)}
