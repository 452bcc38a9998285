"""The benchmarks are not installed: they are imported and run from the root of the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
sys.path.append(str(CHECKOUT))


@pytest.fixture
def run_benchmark():
    def run(name, *options):
        command = [sys.executable, "-m", f"benchmarks.{name}", *options]
        return subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)

    return run
