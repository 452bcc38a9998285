"""What the release stored opens whole: today's code reads from it what the release itself read."""

import csv
import json
import zipfile

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import edgemapo
from edgemapo.aggregator.fleet_status import status
from edgemapo.aggregator.phones.site import open_site
from edgemapo.aggregator.reporting.pages import write_html
from edgemapo.aggregator.reporting.spreadsheet import write_csv
from edgemapo.core.method.replay import digest
from edgemapo.edge_client.engine.loading import open_graph
from edgemapo.edge_client.service.kit import read_kit


def assert_holds(found, expected, where=""):
    """Later versions may add keys, but may not drop or change any."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value, f"{where}/{key}")
    elif isinstance(expected, list):
        for index, (each, value) in enumerate(zip(found, expected, strict=True)):
            assert_holds(each, value, f"{where}/{index}")
    else:
        assert found == (pytest.approx(expected, rel=1e-12) if isinstance(expected, float) else expected), where


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def read_finished(path):
    with safetensors.safe_open(path, "numpy") as file:
        description = json.loads(file.metadata()["edgemapo"])
    return description, {name: tensor.tolist() for name, tensor in safetensors.numpy.load_file(path).items()}


def test_the_archive_holds_no_key(packed):
    for path in filter(lambda path: path.is_file(), packed.rglob("*")):
        content = path.read_bytes()
        assert b"-----BEGIN" not in content and b"$7$" not in content, path
        assert content.count(b'"password": "') == content.count(b'"password": "<<'), path


def test_a_bundle(released, expected):
    bundle = edgemapo.Bundle(released / "model.bundle")
    assert bundle.sha256.hex() == expected["experiment"]["bundle_sha256"]
    assert (bundle.manifest.parameters, bundle.manifest.rows.shape) == (expected["run"]["parameters"], (12,))
    warm_up = edgemapo.report(released / "experiment/warm-up")  # a run of no rounds, in which devices gave digests
    assert {each["model_digest"] for each in warm_up["devices"].values()} == {digest(bundle.initial_weights()).hex()}


@pytest.mark.parametrize("name", ["run", "simulation"])
def test_a_runs_report(name, released, expected):
    assert_holds(edgemapo.report(released / name), expected[name])


def test_reading_a_run_leaves_it_as_it_was(released):
    """The release may still be serving it, and would go on writing its own format."""
    before = (released / "run/run.sqlite").read_bytes()
    edgemapo.report(released / "run")
    edgemapo.trained_model(released / "run")
    assert (released / "run/run.sqlite").read_bytes() == before


def test_a_runs_spreadsheet(released, monkeypatch):
    monkeypatch.chdir(released)
    write_csv(["run"], "run.csv")
    assert_holds(read_csv(released / "run.csv"), read_csv(released / "expected/run.csv"))


def test_a_runs_page(released):
    write_html([released / "run"], released / "run.html")
    assert "75 rounds, not finished" in (released / "run.html").read_text()


@pytest.mark.parametrize(("round", "name"), [("last", "model"), ("best", "best")])
def test_a_run_finishes_to_the_same_file(round, name, released):
    (path,) = edgemapo.finish(released / "run", released / "today.safetensors", round=round)
    assert_holds(read_finished(path), list(read_finished(released / f"finished/{name}.safetensors")))


def test_a_finished_model_predicts_as_its_run_does(released):
    x = np.load(released / "data.npz")["x"]
    (found,) = open_graph((released / "finished/model.onnx").read_bytes(), "onnx")([x])
    np.testing.assert_allclose(found, edgemapo.trained_model(released / "run")(x), atol=1e-4)


def test_a_fleet(released, expected):
    fleet = edgemapo.Fleet(released / "fleet")
    assert (fleet.names(), fleet.revoked()) == (["ann", "bo"], ["cy"])
    assert [(plug.device, plug.kind, plug.topic) for plug in fleet.plugs()] == [("bo", "tasmota", "desk")]
    assert_holds(status(fleet.folder), expected["status"])
    trusted = (fleet.folder / "phones/authority.pem").read_bytes()
    assert open_site(fleet).hosts == ("127.0.0.1",)
    assert (fleet.folder / "phones/authority.pem").read_bytes() == trusted, "phones would have to trust another"


def test_a_kit(released):
    credential, options = read_kit(released / "kit-ann")
    assert credential == edgemapo.Fleet(released / "fleet").credential("ann")
    assert (options.data, options.meter) == (str(released / "kit-ann/data/data.npz"), "estimate")


@pytest.mark.slow
def test_a_kit_is_upgraded_by_flashing_again(released):
    kit = released / "kit-ann"
    credential, _ = read_kit(kit)
    edgemapo.flash(kit, fleet=released / "fleet", name="ann", data=released / "data.npz")
    assert read_kit(kit)[0] == credential
    with zipfile.ZipFile(kit / "edgemapo.zip") as code, open(edgemapo.__file__, "rb") as today:
        assert code.read("edgemapo/__init__.py") == today.read()
    listed = {name for name in json.loads((kit / "kit.json").read_text())["sha256"] if name.startswith("wheels/")}
    assert {f"wheels/{wheel.name}" for wheel in kit.glob("wheels/*") if zipfile.is_zipfile(wheel)} == listed
    assert len(list(kit.glob("wheels/*"))) == len(listed) > 0


@pytest.mark.parametrize("name", ["ann", "bo"])
def test_a_devices_state(name, released, expected):
    """The run stopped before the devices heard of its last round."""
    held = edgemapo.current_model(released / f"state-{name}")
    assert held.round == expected["run"]["rounds"] - 1
    assert np.array_equal(held.weights, edgemapo.trained_model(released / "run", held.round).weights)


def test_a_finished_experiment_gives_its_results_with_no_device(released, expected):
    results = edgemapo.experiment(released / "plan.toml", released / "experiment", fleet=released / "fleet")
    assert_holds(results, expected["experiment"])


def test_a_runs_stages_are_unknown(released):
    """The release did not store them, and its totals may hold a bundle, the profiler and pauses."""
    ((result,), (cost,)) = (edgemapo.compare([released / "run"])[key].values() for key in ("runs", "cost_to_target"))
    for spender in (result, *result["devices"].values()):
        assert {figure for stage in spender["stages"].values() for figure in stage.values()} == {None}
    assert [key for key, value in cost.items() if value is not None] == ["round"]
