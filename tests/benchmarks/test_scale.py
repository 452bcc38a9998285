import json

import pytest

from support.processes import program


@pytest.mark.slow
def test_a_small_fleet_outlives_its_broker_and_its_aggregator(bundle, run_benchmark):
    program("mosquitto")
    k = bundle.layout("default").k
    options = f"--devices 30 --per-round 10 --rounds 12 --k {k} --json --bundle".split()
    result = run_benchmark("scale", *options, bundle.path)
    assert result.stdout, result.stderr
    figures = json.loads(result.stdout)
    assert result.returncode == bool(figures["missed"])
    assert (figures["agreeing_devices"], figures["k"]) == (30, k)
    assert figures["round_cpu_s"] > 0 and figures["evaluating_round_cpu_s"] > 0
    assert figures["aggregator_peak_rss_bytes"] > figures["mosquitto_peak_rss_bytes"] > 0
