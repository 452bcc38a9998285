"""No held-out row shares samples with a row that is or was trained on. Every sample here is a distinct number."""

import numpy as np
import pytest

from edgemapo.core.rows import Columns, Rows
from edgemapo.edge_client.data import Table
from edgemapo.edge_client.data.cache import Cache
from edgemapo.edge_client.data.csv import logs
from edgemapo.edge_client.data.held_out import is_held_out, ledger
from edgemapo.edge_client.data.local_rows import LocalRows
from edgemapo.edge_client.data.source import read_table
from edgemapo.edge_client.data.table import prepare
from edgemapo.simulation.splits import Split

CLASSES = tuple("0123456")


def samples(data, rows):
    return set(data.x[rows].ravel().tolist())


class Device:
    """Starts afresh for each look, so that only its folder remembers."""

    def __init__(self, data, form, state, **cache):
        self.data, self.form, self.state, self.cache, self.trained = data, form, state, cache, set()

    def look(self):
        local = LocalRows("ann", self.data)
        local.use_cache(Cache(self.state, **self.cache))
        data = local.dataset(self.form)
        self.trained |= samples(data, data.train)
        assert not samples(data, data.test) & self.trained
        return data


def share(data):
    return len(data.test) / len(data.x)


def recordings(count, length, channels=3):
    return np.random.default_rng(0).permutation(count * channels * length).reshape(count, channels, length) / 8


def windows(recorded, window=128, stride=16):
    x = np.lib.stride_tricks.sliding_window_view(recorded, window, axis=2)[:, :, ::stride].transpose(0, 2, 1, 3)
    return x.reshape(-1, *x.shape[2:]).astype(np.float32), np.repeat(np.arange(len(x)), x.shape[1])


LAYOUTS = {
    "channels first": lambda x: x,
    "channels last": lambda x: x.transpose(0, 2, 1),
    "flat": lambda x: x.reshape(len(x), -1),
    "one channel": lambda x: x[:, 0],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shuffled", [False, True])
def test_overlapping_windows_are_held_out_by_whole_recordings(layout, shuffled):
    x, recording = windows(recordings(42, 400))
    order = np.random.default_rng(1).permutation(len(x)) if shuffled else np.arange(len(x))
    train, test = Table(LAYOUTS[layout](x[order]), recording[order] % 7).split()
    assert not set(recording[order][train]) & set(recording[order][test])
    assert len(train) + len(test) == len(x) and len(test) / len(x) == pytest.approx(0.2, abs=0.04)


@pytest.mark.parametrize(("window", "stride"), [(128, 16), (64, 32), (16, 1), (4, 1)])
def test_one_long_recording_is_cut_and_stays_apart_across_simulated_devices(window, stride):
    x, _ = windows(recordings(1, 6000), window, stride)
    table = Table(x, np.zeros(len(x)), device=np.arange(len(x)) % 3)
    data = prepare(table, Rows(x.shape[1:], CLASSES))
    for split in (Split(), Split("iid", 4)):
        shares = split.deal(table, data, 0).values()
        train, test = (np.concatenate([getattr(each, side) for each in shares]) for side in ("train", "test"))
        assert not samples(data, train) & samples(data, test)
        assert len(test) > 0.15 * len(x) and len(train) > 0.65 * len(x)


def test_a_class_with_one_recording_is_still_trained_on():
    x, recording = windows(recordings(7, 2000))
    train, test = Table(x, recording).split()
    assert set(recording[train]) == set(range(7)) and len(test)


@pytest.mark.parametrize("kind", ["floats", "bits", "pictures"])
def test_rows_that_do_not_overlap_go_by_their_numbers(kind):
    random = np.random.default_rng(0)
    x = {
        "floats": random.normal(size=(2000, 3, 32)),
        "bits": random.integers(2, size=(2000, 60)),
        "pictures": np.pad(random.integers(256, size=(2000, 8, 8), dtype=np.uint8), ((0, 0), (6, 6), (6, 6))),
    }[kind]
    train, test = Table(x, np.zeros(2000)).split()
    assert test.tolist() == np.flatnonzero(is_held_out(np.arange(2000))).tolist() and len(train) == 1600


def test_is_test_is_obeyed_even_where_rows_overlap():
    x, recording = windows(recordings(2, 400))
    assert Table(x, recording, np.arange(len(x)) % 2).split()[1].tolist() == list(range(1, len(x), 2))


def test_copies_of_a_row_stay_together_and_a_common_row_is_trained_on():
    x = np.random.default_rng(0).integers(3000, size=(4000, 1))
    x[3::10] = -1
    train, test = Table(x, np.zeros(4000)).split()
    assert not set(x[train, 0]) & set(x[test, 0]) and -1 in x[train] and len(test) > 500


@pytest.mark.parametrize("stride", [16, 64])
def test_windows_that_are_cut_again_from_a_trimmed_recording(stride, tmp_path):
    device, recorded = Device(tmp_path / "d.npz", Rows((3, 64), CLASSES), tmp_path / "state"), recordings(1, 12000)
    for first in (0, 1032, 2084, 5004):
        x, y = windows(recorded[:, :, first : first + 6000], 64, stride)
        np.savez(device.data, x=x, y=y)
        assert len(device.look().test)


def test_rows_that_are_shuffled_and_trimmed_keep_their_sides(tmp_path):
    device, x = Device(tmp_path / "d.npz", Rows((2,), CLASSES), tmp_path / "state"), np.arange(4000.0).reshape(-1, 2)
    for first in range(0, 1000, 111):
        np.savez(device.data, x=np.random.default_rng(first).permutation(x[first : first + 1000]), y=np.zeros(1000))
        assert share(device.look()) == pytest.approx(0.2, abs=0.05)


def test_a_run_from_before_the_ledger_is_not_scored_on_what_it_trained_on(tmp_path, caplog):
    x, recording = windows(recordings(21, 400))
    np.savez(tmp_path / "d.npz", x=x, y=recording % 7)
    device = Device(tmp_path / "d.npz", Rows((3, 128), CLASSES), tmp_path / "state", inherited_run=7)
    assert not len(device.look().test) and "were trained on" in caplog.text
    assert share(Device(device.data, device.form, device.state).look()) > 0.1  # the next run


TIMES = {
    "dates": lambda n: str(np.datetime64("2024-02-01T00:00:00") + np.timedelta64(n, "m")),
    "seconds since boot": lambda n: 60 * n,
    "none": None,
}


def log(numbers, times):
    if not TIMES[times]:
        return "v,label\n" + "".join(f"{n},{n % 2}\n" for n in numbers)
    return "time,v,label\n" + "".join(f"{TIMES[times](n)},{n},{n % 2}\n" for n in numbers)


def log_form(times, window):
    columns = Columns(("v",), "label", time=("time",) if TIMES[times] else (), window=window, gap_s=150)
    return Rows((1, window) if window else (1,), CLASSES, columns=columns)


@pytest.fixture(params=[(times, window) for times in TIMES for window in (0, 8)], ids=str)
def logger(request, tmp_path):
    times, window = request.param
    (tmp_path / "logs").mkdir()
    device = Device(tmp_path / "logs", log_form(times, window), tmp_path / "state")
    device.write = lambda name, numbers: (device.data / name).write_text(log(numbers, times))
    return device


def test_a_log_that_is_trimmed_to_its_last_lines(logger):
    for first in (0, 7, 14, 300, 1234, 2900, 2901):
        logger.write("a.csv", range(first, first + 2000))
        assert share(logger.look()) == pytest.approx(0.2, abs=0.05)


def test_exports_that_overlap_and_rotate(logger):
    for day in range(5):
        logger.write(f"{day}.csv", range(day * 333, day * 333 + 1000))
        (logger.data / f"{day - 3}.csv").unlink(missing_ok=True)
        assert share(logger.look()) > 0.1


def test_overlapping_exports_with_no_memory_as_in_a_simulation(logger):
    for day in range(4):
        logger.write(f"{9 - day}.csv", range(day * 333, day * 333 + 1000))
    logger.write("joined.csv", [*range(5000, 6000), *range(5421, 6421)])
    data, simulated = logger.look(), prepare(read_table(logger.data, logger.form), logger.form)
    assert share(data) > 0.1
    np.testing.assert_equal((data.train, data.test), (simulated.train, simulated.test))
    np.testing.assert_equal(logger.look().test, data.test)


def test_an_inherited_run_scores_only_on_lines_that_no_export_trained_on(tmp_path):
    (folder := tmp_path / "logs").mkdir()
    form, before = log_form("dates", 0), set()
    for day in range(3):  # a file by itself is split as it always was
        (folder / f"{day}.csv").write_text(log(range(day * 333, day * 333 + 1000), "dates"))
        (alone := tmp_path / f"alone{day}").mkdir()
        (alone / "a.csv").write_text((folder / f"{day}.csv").read_text())
        data = LocalRows("ann", alone).dataset(form)
        before |= samples(data, data.train)
    data = Device(folder, form, tmp_path / "state", inherited_run=7).look()
    assert len(data.test) and not samples(data, data.test) & before


def test_the_ledger_forgets_only_lines_that_are_long_gone(logger, monkeypatch):
    monkeypatch.setattr(ledger, "_ABSENT_KEPT", 100)
    monkeypatch.setattr(logs, "BATCH_KEYS", 300)
    for first in range(0, 9000, 777):
        logger.write("a.csv", range(first, first + 1000))
        assert share(logger.look()) > 0.1
    assert sum(path.stat().st_size for path in logger.state.glob("ledger-*")) < 2300 * ledger.ENTRY.itemsize


def recorded(path, names):
    lines = (f"{name},{100 * name + n},{name % 2}\n" for name in names for n in range(20))
    path.write_text("recording,v,label\n" + "".join(lines))
    return LocalRows("ann", path).dataset(log_form("none", 4))


def test_recordings_named_1_to_8_hold_one_out(tmp_path):
    data = recorded(tmp_path / "a.csv", range(1, 9))
    assert {value // 100 for value in samples(data, data.test)} == {4}


def test_too_few_recordings_are_explained(tmp_path, caplog):
    assert not len(recorded(tmp_path / "a.csv", (1, 2)).test)
    assert "whole recordings are held out, which takes 4" in caplog.text
