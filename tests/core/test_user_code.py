import sys

import pytest

from edgemapo.aggregator.strategy.weighting import find_weighting
from edgemapo.core.errors import UserError


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def mine(:", r"w\.py failed with SyntaxError"),
        ("import absent_module", r"w\.py failed with ModuleNotFoundError"),
        ("def mines(cohort): ...", "Did you mean mines"),
        (None, "There is no weighting.*one of: entropy"),
    ],
)
def test_a_file_that_gives_no_function_is_one_message(text, message, tmp_path):
    if text:
        (tmp_path / "w.py").write_text(text)
    with pytest.raises(UserError, match=message):
        find_weighting(f"{tmp_path}/w.py:mine")


def test_a_file_can_import_its_neighbours(tmp_path):
    (tmp_path / "neighbour_of_w.py").write_text("def mine(cohort): return 7")
    (tmp_path / "w.py").write_text("from neighbour_of_w import mine")
    assert find_weighting(f"{tmp_path}/w.py:mine")(None) == 7
