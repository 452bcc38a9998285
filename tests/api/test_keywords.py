"""The keywords that editors are told of are those that the functions take."""

import inspect
import json
import os
import shutil
import subprocess
import sys
from typing import Any, get_type_hints

import pytest

import edgemapo
from edgemapo.aggregator.setting_keywords import SettingKeywords
from edgemapo.aggregator.settings import Settings
from edgemapo.edge_client.client import ClientKeywords
from edgemapo.edge_client.service.kit import Options
from edgemapo.export.data_keywords import DataKeywords
from edgemapo.export.exporter import export
from edgemapo.export.sample.reading import DataOptions
from edgemapo.flashing.device import DeviceSetup
from edgemapo.flashing.flash import DeviceKeywords
from edgemapo.simulation.repeats import SimulationKeywords
from support.paths import ROOT
from support.processes import program


def types_of(thing, but=()):
    return {name: hint for name, hint in get_type_hints(thing).items() if name not in but}


@pytest.mark.parametrize(
    ("keywords", "dataclass", "not_keywords"),
    [
        (DataKeywords, DataOptions, ()),
        (ClientKeywords, Options, ("data", "format")),
        (DeviceKeywords, DeviceSetup, ("name", "options")),
    ],
)
def test_keywords_are_the_fields_of_their_dataclass(keywords, dataclass, not_keywords):
    assert types_of(keywords) == types_of(dataclass, but=not_keywords)


def test_setting_keywords_are_the_settings():
    """The keyword `strategy` also takes an object, which a stored setting cannot be."""
    assert types_of(SettingKeywords, but=["strategy"]) == types_of(Settings, but=["strategy"])
    assert "strategy" in types_of(SettingKeywords)


def test_repeat_takes_the_keywords_of_simulate():
    own = types_of(edgemapo.simulate, but=("bundle", "data", "out", "on_round", "on_tick", "settings", "return"))
    assert types_of(SimulationKeywords) == own | types_of(SettingKeywords)


def test_export_model_passes_on_every_argument(monkeypatch):
    public, inner = (inspect.signature(each).parameters for each in (edgemapo.export_model, export))
    assert [(each.name, each.default) for each in public.values()] == [
        (each.name, each.default) for each in inner.values()
    ]
    monkeypatch.setattr("edgemapo.export.exporter.export", lambda model, out, **rest: rest | locals())
    given = {name: object() for name in [*public, "label"] if name != "reading"}
    assert edgemapo.export_model(**given).items() >= given.items()


def test_no_public_function_takes_untyped_keywords():
    for function in filter(inspect.isfunction, (getattr(edgemapo, name) for name in edgemapo.__all__)):
        for parameter in inspect.signature(function).parameters.values():
            assert parameter.annotation not in (Any, parameter.empty), (function.__name__, parameter.name)


RIGHT = """\
import edgemapo
from edgemapo import RoundRecord, simulate
def show(record: RoundRecord) -> None: print(record.round + 1, record.accuracy, edgemapo.__version__.upper())
simulate("b", "d", "r", rounds=3, schedule="constant", on_round=show)
edgemapo.serve("b", "r", min_devices=2, dashboard=edgemapo.Dashboard(port=0), on_round=print)
edgemapo.demo("r", rounds=3)
edgemapo.repeat("b", "d", "r", 2, seed=1, split="iid")
edgemapo.export_model("motion", "b", label="kind", window=8)
edgemapo.client(kit="k", threads=2)
edgemapo.flash("t", fleet="f", name="n", wifi="home")
print(edgemapo.current_model("s").round, edgemapo.report("r")["accuracy"], edgemapo.finish("r", "o")[0].name)
"""
WRONG = """\
simulate("b", "d", "r", ruonds=3)
simulate("b", "d", "r", rounds="3")
simulate("b", "d", "r", on_round=lambda record: record.acuracy)
edgemapo.serve("b", "r", schedule="linear")
edgemapo.demo("r", watch=print)
edgemapo.repeat("b", "d", "r", 2, splits="iid")
edgemapo.export_model("motion", "b", lable="kind")
edgemapo.client(kit="k", thread=2)
edgemapo.flash("t", fleet="f", wlan="home")
edgemapo.simulated("b", "d", "r")
"""


@pytest.mark.slow
def test_pyright_flags_only_the_mistakes_in_a_users_program(tmp_path):
    source, installed, home = tmp_path / "source", tmp_path / "installed", tmp_path / "home"
    for name in subprocess.check_output([program("git"), "ls-files"], cwd=ROOT, text=True).splitlines():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name)
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", installed, source], check=True)
    assert (installed / "edgemapo/py.typed").exists()
    home.mkdir()
    (home / "program.py").write_text(RIGHT + WRONG)
    command = [sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", sys.executable, "program.py"]
    output = subprocess.run(command, cwd=home, env=os.environ | {"PYTHONPATH": str(installed)}, capture_output=True)
    lines = (RIGHT + WRONG).splitlines()
    flagged = {lines[each["range"]["start"]["line"]] for each in json.loads(output.stdout)["generalDiagnostics"]}
    assert flagged == set(WRONG.splitlines())
