"""A plan is checked whole, before anything runs."""

import pytest

from edgemapo.aggregator.experiment.plan import read_plan
from edgemapo.core.bundle import kind_of
from edgemapo.core.errors import UserError


def plan(tmp_path, bundle, text, encoding="utf-8"):
    (tmp_path / "plan.toml").write_text(f'bundle = "{bundle.path}"\n{text}\n', encoding)
    return read_plan(tmp_path / "plan.toml")


def test_k_multiplies_every_preset_but_fedavg(tmp_path, bundle):
    sizes = sorted(each.k for name, each in bundle.manifest.layouts.items() if kind_of(name) == "default")[:2]
    runs = plan(tmp_path, bundle, f'presets = ["default", "fedavg"]\nk = {sizes}\nseeds = [4, 5]').runs
    methods = [f"default k={sizes[0]}", f"default k={sizes[1]}", "fedavg"]
    assert [(run.settings.seed, run.method) for run in runs] == [(seed, each) for seed in (4, 5) for each in methods]
    assert [bundle.layout(run.settings.layout).k for run in runs[:2]] == sizes


def test_a_list_is_varied_and_one_value_is_shared(tmp_path, bundle):
    runs = plan(tmp_path, bundle, 'presets = "fedavg"\nsteps = [1, 2]\nrounds = 7', "utf-8-sig").runs
    assert [(run.method, run.settings.rounds) for run in runs] == [("fedavg steps=1", 7), ("fedavg steps=2", 7)]
    assert runs[0].name != runs[1].name


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("seed = [1]", "Did you mean seeds"),
        ("ronuds = 3", "Did you mean rounds"),
        ('presets = ["default", "fedavgg"]', "Did you mean fedavg"),
        ("presets = [1]", "must be names"),
        ("seeds = []", "empty list"),
        ("seeds = [1, 1]", "twice"),
        ("steps = [5, 0]", "steps is 0"),
        ('rounds = "3"', "expected int"),
        ("k = [100000]", "offers k of"),
        ("wait_s = nan", "above 0"),
        ("min_devices = [1, 2]", "one whole number"),
        ("[settings]\nrounds = 3", "no tables"),
        ("presets = default", "not TOML"),
        (f"seeds = {list(range(100))}\nsteps = {list(range(1, 101))}", "10,000 runs"),
        ("#" * 70_000, "over 64 KiB"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_named(tmp_path, bundle, text, advice):
    with pytest.raises(UserError, match=advice):
        plan(tmp_path, bundle, text)
