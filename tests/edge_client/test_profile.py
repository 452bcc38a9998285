import json

import pytest

from edgemapo.aggregator.fleet.profiling import profile_fleet
from edgemapo.edge_client.profile.claims import Case, verdicts
from edgemapo.export.exporter import export
from support.processes import run
from support.task import blobs, tiny_model


def case(name, k, peak_mib, step_s, a_bytes=0):
    return Case(name, k, peak_mib << 20, step_s, None, 0, None, a_bytes, 0)


@pytest.mark.parametrize(("peak_mib", "step_s", "holds"), [(80, 0.5, True), (99, 0.95, False)])
def test_verdicts_follow_the_measurements(peak_mib, step_s, holds):
    cases = [case("paper-k10", 10, 100, 1.0, 4000), case("paper", 1000, peak_mib, step_s, 40)]
    size, memory, computation = verdicts(cases, 10_000)
    assert size.holds and (memory.holds, computation.holds) == (holds, holds)
    assert (memory.share, computation.share) == pytest.approx((1 - peak_mib / 100, 1 - step_s))


@pytest.mark.slow
def test_profile_keeps_mapo_apart_from_leaving_pytorch(tmp_path):
    export("cnn-1.7m", tmp_path / "b", sweep=[16])
    result = json.loads(run("profile", tmp_path / "b", "--json").stdout)
    cases = {each["name"]: each for each in result["cases"]}
    assert set(cases) == {"inference", "sgd", "default", "default-k16", "paper", "paper-k16", "fedavg", "pytorch"}
    ours = cases["default"]
    parts = [ours[f"{part}_bytes"] for part in ("runtime", "weights", "activations", "a", "b")]
    assert sum(parts) == ours["peak_rss_bytes"] and parts[1] == 4 * 1_663_370 and parts[2] > 0
    assert cases["inference"]["peak_rss_bytes"] < ours["peak_rss_bytes"] < cases["pytorch"]["peak_rss_bytes"]
    assert result["verdicts"][-1]["claim"].startswith("Leaving PyTorch") and result["verdicts"][-1]["holds"]


@pytest.mark.slow
def test_a_fleet_profiles_itself(mosquitto, data_file, processes, tmp_path):
    export(tiny_model(), tmp_path / "b", data=blobs(), sweep=[])
    for name in ("ann", "bo"):
        processes.client(mosquitto.url, name, data_file)
    result = profile_fleet(tmp_path / "b", broker=mosquitto.url, min_devices=2)
    assert {name: len(each["cases"]) for name, each in result.items()} == {"ann": 5, "bo": 5}
    assert "pytorch" in result["ann"]["skipped"]
