import json
import subprocess
import sys
from pathlib import Path

import pytest

from support.processes import program


@pytest.mark.slow
def test_a_small_fleet_outlives_its_broker_and_its_aggregator(bundle):
    program("mosquitto")
    k = bundle.layout("default").k
    options = f"--devices 30 --per-round 10 --rounds 12 --k {k} --json --bundle".split()
    script = Path(__file__).parents[2] / "benchmarks/scale.py"
    result = subprocess.run([sys.executable, script, *options, bundle.path], capture_output=True, text=True)
    assert result.stdout, result.stderr
    figures = json.loads(result.stdout)
    assert result.returncode == bool(figures["missed"])
    assert (figures["agreeing_devices"], figures["k"]) == (30, k)
    assert figures["round_cpu_s"] > 0 and figures["evaluating_round_cpu_s"] > 0
    assert figures["aggregator_peak_rss_bytes"] > figures["mosquitto_peak_rss_bytes"] > 0
