"""Flower's own Python environment, and how to start a process in it."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

from benchmarks.shared.watching import ONE_THREAD
from edgemapo.core.errors import UserError

FOR_PHOTOS = ("transformers==5.27.1", "pillow==13.1.0")
REQUIREMENTS = ("flwr==1.42.0", "torch==2.16.0")
_QUIET = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
_CHECKOUT = Path(__file__).resolve().parents[2]
_DESCRIBE = """
import json, sys, torch, importlib.metadata as m
others = {name: m.version(name) for name in sys.argv[1:]}
gpu = torch.version.cuda or torch.version.hip
print(json.dumps({"flower": m.version("flwr"), "torch": torch.__version__, "gpu": gpu} | others))
"""


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--flower-python", type=Path, help="a Python with Flower and CPU-only torch (default: made in the cache)")
    add("--any-torch", action="store_true", help="accept a GPU build of torch, only to check that the benchmark runs")


def environment(*, also: Sequence[str] = ()) -> Path:
    """The Python of Flower's own environment, which the first call makes. `also` are further requirements."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "edgemapo", "flower")
    python = folder / "bin/python"
    creating = ["venv", "--clear", "--seed", "--python", sys.executable, folder]
    # Adding `also` must not make the environment afresh, since its torch may have been replaced by hand.
    for requirements, first in ((REQUIREMENTS, [creating]), (also, [])):
        if not requirements or (done := folder / "-".join(requirements)).exists():
            continue
        print(f"Installing {' and '.join(requirements)} in {folder}.", file=sys.stderr)
        for arguments in (*first, ["pip", "install", "--compile-bytecode", "--python", python, *requirements]):
            if (result := subprocess.run([find_uv_bin(), *arguments], capture_output=True, text=True)).returncode:
                raise UserError(f"Cannot make {folder}. Fix this, or give --flower-python:\n{result.stderr[-1000:]}")
        done.touch()
    return python


def versions(python: Path, *, any_torch: bool, also: Sequence[str] = ()) -> dict[str, str]:
    names = [requirement.partition("==")[0] for requirement in also]
    result = subprocess.run([python, "-c", _DESCRIBE, *names], capture_output=True, text=True)
    if result.returncode:
        raise UserError(f"{python} lacks a package. Install {' and '.join((*REQUIREMENTS, *also))} in it.")
    found = json.loads(result.stdout)
    gpu = found.pop("gpu")
    if gpu and any_torch:
        found["torch"] += ", a GPU build that inflates Flower's memory: not a fair comparison"
    elif gpu:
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
