import ast
import errno
import json
import logging
import re
import subprocess
import sys
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgemapo.core.errors import DeclinedError, UserError
from edgemapo.core.notices import LABEL, checked, describe, in_public, notice, notice_of
from edgemapo.core.notices.catalogue import SENTENCES, slots
from edgemapo.core.protocol import messages
from edgemapo.core.protocol.messages import Notice
from edgemapo.core.rows import Columns, Rows
from edgemapo.edge_client.service.health import Journal, latest_trouble
from support.paths import ROOT

CANARY = "JaneDoe"


def raised(action):
    with pytest.raises(Exception) as caught:
        action()
    return caught.value


def test_an_unclassified_error_is_its_class_and_our_line():
    said = notice_of(raised(lambda: Columns(features=(), label="y", window=-1)))
    file, line = said.place.split(":")
    assert (said.kind, said.error, file) == ("error", "ValueError", "core/rows.py")
    assert "raise ValueError" in (ROOT / file).read_text().splitlines()[int(line) - 1]


def test_neither_a_foreign_class_nor_a_file_is_named():
    assert in_public(type(CANARY, (KeyError,), {})(CANARY)) == "It met an error. (KeyError)"
    assert in_public(OSError(errno.EACCES, CANARY, CANARY)) == "It met an error. (Permission denied)"


def test_an_error_that_restates_another_keeps_its_notice():
    def restate():
        try:
            raise UserError(CANARY, notice=notice("files skipped", files=2))
        except UserError as error:
            raise DeclinedError(str(error)) from None

    assert in_public(raised(restate)) == "It skipped 2 file(s) that it cannot read."


@pytest.mark.parametrize("numbers", [{}, {"files": CANARY}, {"files": 1.5}, {"files": 1, "name": 2}])
def test_a_slot_takes_only_a_whole_number(numbers):
    with pytest.raises(TypeError):
        notice("files skipped", **numbers)


def test_every_notice_in_the_source_fits_the_catalogue():
    """Most are made only when something has gone wrong already."""
    files = [
        file for file in (*ROOT.glob("core/**/*.py"), *ROOT.glob("edge_client/**/*.py")) if "phone" not in file.parts
    ]
    calls = [node for file in files for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Call)]
    calls = [call for call in calls if ast.unparse(call.func) in ("notice", "notices.notice", "_declined")]
    assert len(calls) > 30
    for call in (call for call in calls if isinstance(call.args[0], ast.Constant)):
        assert sorted(keyword.arg for keyword in call.keywords) == sorted(slots(call.args[0].value)), ast.unparse(call)
    page_kinds = re.search(r"type Kind =([^;]*)", (ROOT / "edge_client/phone/src/obstacle.ts").read_text())[1]
    assert set(re.findall(r'"(.+?)"', page_kinds)) < SENTENCES.keys()


def test_the_aggregator_names_the_column():
    rows = Rows((2,), columns=Columns(features=("light", "co2"), label="occupied"))
    for column, name in ((1, "'co2'"), (LABEL, "'occupied'"), (7, "feature 8")):
        assert name in describe(notice("out of range", column=column), rows)


@given(
    kind=st.sampled_from([*SENTENCES, CANARY]),
    numbers=st.lists(st.integers(1 - 2**53, 2**53 - 1), max_size=3),
    error=st.sampled_from([CANARY, f"{CANARY}Error", "ENOSPC", "SIGSEGV"]),
    place=st.sampled_from([f"core/{CANARY.lower()}.py:1", f"core/rows.py:1 {CANARY}", f"{CANARY}/core/rows.py:1"]),
    time=st.integers(),
)
def test_whatever_is_checked_can_be_shown_and_holds_no_foreign_word(kind, numbers, error, place, time):
    said = checked(Notice(kind, tuple(numbers), error, place, time))
    assert CANARY.lower() not in f"{said} {describe(said)}".lower()
    assert len(said.numbers) == len(slots(said.kind))


def test_places_are_known_in_a_zipped_client(tmp_path):
    with zipfile.ZipFile(tmp_path / "edgemapo.zip", "w") as code:
        for file in (ROOT / "__init__.py", *ROOT.glob("core/**/*.py")):
            code.write(file, f"edgemapo/{file.relative_to(ROOT)}")
    program = (
        f"import sys; sys.path.insert(0, {str(tmp_path / 'edgemapo.zip')!r}); from edgemapo.core import notices, rows; "
        "print('.zip' in rows.__file__, notices.place(rows.__file__, 3))"
    )
    assert subprocess.check_output([sys.executable, "-P", "-c", program], text=True) == "True core/rows.py:3\n"


def test_no_file_in_the_state_folder_reaches_a_message(tmp_path):
    """As after an upgrade in place."""
    for name in ("client.log", "client.log.1", "last-crash", "last-exit"):
        (tmp_path / name).write_text(f"2027-01-01 09:00 {CANARY}\n")
    (tmp_path / "running").write_text(f'{CANARY}\n  File "/{CANARY}/core/rows.py", line 3 in {CANARY}\n')
    foreign = [{"kind": CANARY}, {"kind": "error", "error": CANARY, "place": f"{CANARY}.py:1"}]
    (tmp_path / "notices.json").write_text(json.dumps({"journal": foreign, "last_crash": foreign[1]}))
    with Journal(tmp_path) as journal:
        logging.getLogger("edgemapo.anywhere").warning("A cell holds %s.", CANARY)
        health = journal.health(rows=5)
    assert [each.kind for each in health.journal] == ["unknown", "error", "crashed", "started", "warning"]
    assert CANARY.encode() not in messages.encode(health)
    assert latest_trouble(tmp_path).splitlines()[-1].endswith(f"A cell holds {CANARY}.")


def test_a_repeated_warning_does_not_hide_the_others_from_doctor(tmp_path):
    lines = ["Sitting out: no rows", *(f"Retrying the broker: attempt {count}" for count in range(9))]
    (tmp_path / "client.log").write_text("".join(f"2027-01-01 09:00:00 {line}\n" for line in lines))
    assert [entry[20:] for entry in latest_trouble(tmp_path).splitlines()] == [lines[0], lines[-1]]


@pytest.mark.parametrize(
    ("verdict", "kind"),
    [("oom-kill KILL", "killed for memory"), ("watchdog ABRT", "killed by watchdog"), ("", "killed")],
)
def test_a_sudden_end_is_remembered_across_starts(tmp_path, verdict, kind):
    (tmp_path / "running").touch()
    (tmp_path / "last-exit").write_text(verdict)
    for _ in range(5):
        with Journal(tmp_path) as journal:
            health = journal.health(rows=None)
    assert health.last_crash.kind == kind and [each.kind for each in health.journal] == ["started"] * 3
