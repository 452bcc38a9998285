import json
import sys

import pytest

from benchmarks.shared.watching import started, watch
from support.processes import program


@pytest.mark.slow
def test_both_sides_run_and_are_compared(run_benchmark):
    program("mosquitto")
    options = ["--models", "mlp-200k", "--engines", "onnx", "--rounds", "3", "--any-torch", "--json"]
    result = run_benchmark("against_flower", *options)
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout)
    flower, ours = (found["measurements"]["mlp-200k"][side] for side in ("flower", "onnx"))
    assert flower["round_bytes"] == pytest.approx(2 * 4 * 199_210, rel=0.01)
    assert ours["weight_bytes"] > ours["run_bytes"] > 100 * ours["round_bytes"]  # the run includes the deflated bundle
    assert ours["idle_rss_bytes"] < ours["peak_rss_bytes"] < flower["peak_rss_bytes"]
    assert found["ratios"][0]["value"] == flower["peak_rss_bytes"] / ours["peak_rss_bytes"]


def test_the_probe_counts_children(tmp_path):
    child = "import sys; held = b'x' * (200 << 20); sys.stdin.read()"  # ends with its parent's pipe
    parent = f"import subprocess as s, sys; s.Popen([sys.executable, '-c', {child!r}], stdin=s.PIPE).wait()"
    with started([sys.executable, "-c", parent], tmp_path / "parent", {}) as watched:
        watch([watched], lambda: watched.peak_rss_bytes > 200 << 20)
    assert watched.peak_rss_bytes < 260 << 20
