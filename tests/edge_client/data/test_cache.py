"""A log is parsed once, into the device's state folder, and no accident there changes its rows."""

import errno
import os
import random
import shutil
import subprocess
import sys

import numpy as np
import pytest

from edgemapo.core.errors import DeclinedError, UserError
from edgemapo.core.rows import Columns, Rows
from edgemapo.edge_client.data import cache
from edgemapo.edge_client.data.csv import lines, logs, series
from edgemapo.edge_client.data.csv.cells import Cells
from edgemapo.edge_client.data.csv.parsing import LineParser
from edgemapo.edge_client.data.local_rows import LocalRows

HEADER = "time,a,b,label\n"
COLUMNS = Columns(("a", "b"), "label", time=("time",), missing=("-200",), window=4, stride=3, gap_s=2.5)
FORM = Rows((2, 4), ("sit", "walk"), mean=(0, 0), std=(1, 1), columns=COLUMNS)


def text(first, last):
    return "".join(f"{1700000000 + n},{n},{n % 7}.5,{('sit', 'walk')[n // 9 % 2]}\n" for n in range(first, last))


def started(path, state=None, form=FORM, **options):
    local = LocalRows("ann", path)
    local.use_cache(cache.Cache(state, **options))
    return local


def content(local, form=FORM):
    data = local.dataset(form)
    rows = np.random.default_rng(0).permutation(len(data.x))
    return data.x[rows], data.y[rows], data.train, data.test


@pytest.fixture
def log(tmp_path):
    (tmp_path / "logs").mkdir()
    (path := tmp_path / "logs/a.csv").write_text(HEADER + text(0, 3000))
    return path


@pytest.fixture
def parsed(monkeypatch):
    found, block = [], LineParser.block
    monkeypatch.setattr(LineParser, "block", lambda *given: found.extend(given[1].splitlines()) or block(*given))
    return found


def append(path, more):
    with path.open("a") as file:
        file.write(more)


def test_a_restart_parses_only_what_is_new_even_after_a_rename(log, parsed, tmp_path):
    content(started(log.parent, tmp_path / "state"))
    append(log.rename(log.with_name("b.csv")), text(3000, 3100))
    found = content(started(log.parent, tmp_path / "state"))
    assert len(parsed) == 3100
    np.testing.assert_equal(found, content(started(log.parent)))


def test_a_log_that_grows_in_small_pieces_gives_the_rows_of_the_whole(log, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_PIECE_BYTES", 1000)
    local, more, dice = (
        started(log.parent, tmp_path / "state"),
        text(3000, 3200) + HEADER + text(3210, 3400),
        random.Random(0),
    )
    while more:
        local.dataset(FORM)
        cut = dice.randrange(1, 900)
        append(log, more[:cut])
        more = more[cut:]
    found = content(local)
    monkeypatch.undo()
    np.testing.assert_equal(found, content(started(log.parent)))


@pytest.mark.parametrize("grown", ["", text(3000, 3001)], ids=["same size", "grown"])
def test_an_edit_in_the_middle_is_noticed(grown, log, tmp_path):
    content(started(log.parent, tmp_path / "state"))
    log.write_text(log.read_text().replace(",1500,", ",9999,") + grown)
    assert 9999 in content(started(log.parent, tmp_path / "state"))[0]


ACCIDENTS = {
    "cut short": lambda path: os.truncate(path, path.stat().st_size // 2 + 1),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "half a write": lambda path: append(path, "12345"),
    "removed": lambda path: path.unlink(),
}


@pytest.mark.parametrize("accident", ACCIDENTS)
@pytest.mark.parametrize("victim", ["lines-*[0-9a-f].1", "*-bookmark.1", "ledger-*"])
def test_damage_to_the_cache_changes_no_row(accident, victim, log, tmp_path):
    content(started(log.parent, tmp_path / "state"))
    (path,) = (tmp_path / "state").glob(victim)
    ACCIDENTS[accident](path)
    append(log, text(3000, 3100))
    np.testing.assert_equal(content(started(log.parent, tmp_path / "state")), content(started(log.parent)))


def test_a_cache_that_is_removed_in_use_costs_one_round(log, tmp_path):
    before = content(local := started(log.parent, tmp_path / "state"))
    shutil.rmtree(tmp_path / "state")
    with pytest.raises(DeclinedError, match="made again"):
        content(local)
    np.testing.assert_equal(content(local), before)


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_card_that_takes_no_more_stops_nothing(code, log, tmp_path, monkeypatch, caplog):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    content(local := started(log.parent, tmp_path / "state"))
    monkeypatch.setattr(os, "open", refuse)
    append(log, text(3000, 3500))
    np.testing.assert_equal(content(local), content(started(log.parent)))
    assert caplog.text.count("Training goes on") == 1
    monkeypatch.undo()
    append(log, text(3500, 3600))
    content(local)
    np.testing.assert_equal(content(started(log.parent, tmp_path / "state")), content(started(log.parent)))


def test_the_lines_of_a_deleted_log_leave_the_card(log, tmp_path):
    log.with_name("b.csv").write_text(HEADER + text(5000, 5100))
    content(local := started(log.parent, tmp_path / "state"))
    log.unlink()
    content(local)
    assert sum(path.stat().st_size for path in (tmp_path / "state").glob("lines-*")) < 6000


def test_a_log_past_the_limit_is_refused_unparsed(log, parsed, monkeypatch):
    monkeypatch.setattr(logs, "MAX_VALUES", 6000)
    content(started(log.parent))
    append(log, text(3000, 3001))
    with pytest.raises(UserError, match="holds over 6,000 values"):
        content(started(log.parent))
    assert len(parsed) == 3000


ODD_LINES = [
    *(f"1700000100,{cell},2,sit" for cell in ("", "NA", "-200", "inf", "1e39", '"1,5"', " 1_0 ", "true", "oops")),
    *(f"{cell},1,2,walk" for cell in ("2024-02-01T10:00:00.25Z", "2024-02-30 10:00:00", "01/02/2024 10:00", "", "x")),
    *(f"1700000100,1,2{end}" for end in ("", ",", ", sit ", ",sit;", ",sit,,", ",sit,3", ',"si\nt', ',";"')),
    *("# note", "# note,,,", ",,,", "", HEADER.strip(), "\0\0" + text(0, 1).strip(), "1,2,3,sit\r4,5,6,sit"),
]


@pytest.mark.parametrize("odd", ODD_LINES)
@pytest.mark.parametrize("window", [0, 2])
def test_a_block_means_what_its_lines_mean(odd, window, log, monkeypatch):
    def read():
        columns = Columns(("a", "b"), "label", time=("time",), missing=("-200",), window=window)
        reader = lines.LineReader(0, columns, cache.Cache(), numeric=False, is_log=True)
        found = reader.open(str(log))
        reader.catch_up(10**6)
        return found.records.read(0, found.whole).tobytes(), found.labels

    log.write_text(HEADER + text(0, 60) + odd + "\n" + text(60, 70))
    quick = read()
    monkeypatch.setattr(LineParser, "block", lambda *_: None)
    assert quick == read()


@pytest.mark.parametrize("last", ["2024-02-29 23:59:59", "1969-12-31T00:00:00.000001Z", "2024-02-01T10:00:00.25"])
def test_a_column_of_iso_times_means_what_its_cells_mean(last):
    cells, column = Cells((), (), ""), ["2024-02-01 10:00:00", last]
    assert cells.plain_moments(column).tolist() == [cells.moment(cell)[0] for cell in column]


def test_runs_hold_any_numbers():
    numbers, runs = np.cumsum(np.random.default_rng(0).choice([3, 3, 3, 1, 7], 500)), series.Runs(3)
    for part in np.array_split(numbers, 40):
        runs.extend(part)
    assert runs[np.arange(500)].tolist() == numbers.tolist()


GROWTH = """
import pathlib, re, sys
from edgemapo.core.rows import Columns, Rows
from edgemapo.edge_client.data.cache import Cache
from edgemapo.edge_client.data.csv import logs
from edgemapo.edge_client.data.local_rows import LocalRows
local, feeds = LocalRows("ann", sys.argv[1]), []
local.use_cache(Cache(pathlib.Path(sys.argv[2]), on_progress=lambda: feeds.append(0)))
columns = Columns(("a", "b"), "label", time=("time",))
local.dataset(Rows((2,), ("sit", "walk"), mean=(0, 0), std=(1, 1), columns=columns))
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], len(feeds))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_line_costs_a_few_bytes_of_memory_and_reading_feeds_the_watchdog(log, tmp_path):
    peaks = []
    for count in (600_000, 1_200_000):
        log.write_text(HEADER + text(0, count))
        command = [sys.executable, "-c", GROWTH, log, tmp_path / f"state{count}"]
        peak_kib, feeds = map(int, subprocess.check_output(command).split())
        peaks.append(peak_kib)
        assert feeds > count / 5000
    assert (peaks[1] - peaks[0]) * 1024 / 600_000 < 16
