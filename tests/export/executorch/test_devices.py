"""Devices that train on ExecuTorch, as real processes."""

import json
import sys
import zipfile

import pytest

from edgemapo.aggregator.brokers.embedded import embedded_broker, free_port
from edgemapo.aggregator.fleet import init
from edgemapo.aggregator.serve import serve
from edgemapo.core.errors import UserError
from edgemapo.edge_client.doctor import doctor
from edgemapo.edge_client.engine import load_graph
from edgemapo.edge_client.engine.loading import ENGINES
from edgemapo.export.exporter import export
from support.conversation import digests
from support.processes import progress, refusal, run, until
from support.task import NAMES, blobs, tiny_model


def flashed(tmp_path, *options):
    init(tmp_path / "fleet", ["127.0.0.1"], port=free_port())
    result = run("flash", tmp_path / "kit", "--fleet", tmp_path / "fleet", "--name", "ann", "--python=3.11", *options)
    assert result.returncode == 0, result.stderr
    return tmp_path / "kit"


@pytest.mark.slow
def test_a_mixed_fleet_ends_on_one_digest(mosquitto, data_file, processes, tmp_path, monkeypatch):
    bundle = export(tiny_model(), tmp_path / "b", data=blobs(), batch_rows=16, engines=ENGINES)
    monkeypatch.delenv("EXECUTORCH_PYBINDINGS_TENSOR_OUTPUT")  # set by the export above
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    engines = dict(zip(NAMES, ENGINES * 2, strict=True))
    clients = {n: processes.client(mosquitto.url, n, data_file, "--once", "--engine", e) for n, e in engines.items()}
    result = serve(bundle.path, tmp_path / "run", broker=mosquitto.url, rounds=30, min_devices=4)
    assert digests(result) == {result["model_digest"]} and result["accuracy"] > 0.8
    for name, client in clients.items():
        assert client.wait(10) == 0 and result["devices"][name]["updates"] == 30
        imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in client.log.read_text().splitlines()}
        runtime = "onnxruntime" if engines[name] == "onnx" else "executorch"
        assert imported & {"onnxruntime", "torch"} == {runtime} - {"executorch"}


def test_a_missing_graph_or_a_misspelt_engine_is_named(bundle, data_file):
    with pytest.raises(UserError, match="Export it with --engine executorch"):
        load_graph(bundle, "default", engine="executorch")
    options = "--broker=mqtt://127.0.0.1:1", "--name=ann", "--data", data_file
    assert "Did you mean executorch?" in refusal("client", *options, "--engine=executorh")


@pytest.mark.slow
def test_a_client_ends_on_a_bundle_without_its_graph(bundle, data_file, processes, tmp_path):
    with embedded_broker(free_port()) as address:
        processes.start("serve", bundle.path, "--out", tmp_path / "run", "--broker", address)
        client = processes.client(address, "ann", data_file, "--engine=executorch")
        assert client.wait(30) == 1 and "error: The bundle has no default graph" in client.log.read_text()


@pytest.mark.slow
def test_a_kit_has_the_runtime_alone_and_declines_a_bundle_without_its_graph(
    bundle, data_file, processes, tmp_path, monkeypatch
):
    kit = flashed(tmp_path, "--data", data_file, "--set=engine=executorch")
    assert json.loads((kit / "client.json").read_text())["engine"] == "executorch"
    (wheel,) = kit.glob("wheels/executorch-*")
    with zipfile.ZipFile(wheel) as archive:
        assert not list(kit.glob("wheels/torch*")) and not any(name.endswith(".py") for name in archive.namelist())

    monkeypatch.setitem(sys.modules, "edgemapo.edge_client.engine.executorch", None)
    (engine,) = (finding for finding in doctor(kit) if finding.check == "engine")
    assert engine.passed is False and "--set engine=executorch" in engine.text

    processes.start("serve", bundle.path, "--out", tmp_path / "run", "--fleet", tmp_path / "fleet")
    client = processes.start("client", "--kit", kit, "--state", tmp_path / "state")
    until(lambda: "Sitting out: The bundle has no default graph" in client.log.read_text())
    assert client.poll() is None and progress(tmp_path / "run")["rounds"] == 0
