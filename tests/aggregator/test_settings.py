import dataclasses
import runpy

import pytest

from edgemapo.aggregator.settings import SettingGroup, Settings, resolve
from edgemapo.core.errors import UserError
from support.paths import ROOT
from support.processes import run


def test_the_reference_is_what_the_settings_say():
    page = runpy.run_path(str(ROOT / "docs/reference/write_settings.py"))["page"]()
    assert (ROOT / "docs/reference/settings.md").read_text() == page, "Run: make docs"


def test_help_shows_a_few_everyday_settings_first_and_the_variants_apart():
    text = run("simulate", "--help").stdout
    marks = [SettingGroup.EVERYDAY, "--rounds", SettingGroup.DEVICES, SettingGroup.VARIANTS, "--alignment"]
    assert [text.index(mark) for mark in marks] == sorted(text.index(mark) for mark in marks)
    assert sum(each.metadata["group"] == SettingGroup.EVERYDAY for each in dataclasses.fields(Settings)) <= 12


def test_a_pace_is_never_ignored(bundle):
    assert resolve(bundle, {"pace": 0.1}).layout == "segments"
    with pytest.raises(UserError, match="--layout segments"):
        resolve(bundle, {"pace": 0.1, "layout": "default"})
