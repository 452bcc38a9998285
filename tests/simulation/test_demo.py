import json
import subprocess
import sys

import pytest

from edgemapo.simulation.smartwatch import window_starts
from support.conversation import digests
from support.processes import run


def test_held_out_windows_overlap_no_training_window():
    for length in range(600, 3000, 37):
        train, test = window_starts(length)
        assert train[-1] + 128 <= test[0] and test[-1] + 128 <= length


def test_the_demo_learns_on_few_bytes_and_little_memory(tmp_path, tmp_path_factory):
    run("demo", "--out", tmp_path_factory.mktemp("first"), "--rounds=1", check=True)  # compiling modules takes memory
    result = json.loads(run("demo", "--out", tmp_path, "--json", check=True).stdout)
    assert result["accuracy"] >= 0.95 and len(result["devices"]) == 10
    assert digests(result) == {result["model_digest"]}
    for device in result["devices"].values():
        assert 50 * device["bytes_up"] <= 200 * 4 * result["parameters"]
        assert device["peak_rss_bytes"] <= 88 * 2**20
    assert json.loads(run("report", tmp_path, "--json").stdout) == result
    assert f"Accuracy {result['accuracy']:.1%}" in run("report", tmp_path).stdout


@pytest.mark.parametrize(
    ("modules", "banned"),
    [
        ("cli.main edge_client.client edge_client.engine.onnx", "torch typer rich pydantic sqlite3 amqtt cryptography"),
        ("cli.app simulation.demo simulation.simulator aggregator.serve", "torch onnx"),
    ],
)
def test_what_each_side_never_imports(modules, banned):
    code = "".join(f"import edgemapo.{name};" for name in modules.split()) + "import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split()
    assert "numpy" in loaded and not set(banned.split()) & set(loaded)
