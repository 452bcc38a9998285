"""`--until` under a clock that is corrected."""

import subprocess
import time
from datetime import datetime

import pytest

from edgemapo.aggregator.rounds import end_time
from edgemapo.aggregator.store.database import write_run
from edgemapo.aggregator.timetable import Timetable, parse_until, set_timetable
from support.processes import EDGEMAPO, program, progress, until
from support.task import NAMES

DAY_S = 86400


class Clocks:
    def __init__(self):
        self.wall_s, self.steady_s = datetime(2030, 1, 1, 12).timestamp(), 1000.0

    def wait(self, seconds):
        self.wall_s, self.steady_s = self.wall_s + seconds, self.steady_s + seconds


@pytest.fixture
def clocks(monkeypatch):
    clocks = Clocks()

    class Moment(datetime):
        now = staticmethod(lambda: datetime.fromtimestamp(clocks.wall_s))

    monkeypatch.setattr(time, "time", lambda: clocks.wall_s)
    monkeypatch.setattr(end_time, "steady_s", lambda: clocks.steady_s)
    monkeypatch.setattr(end_time, "datetime", Moment)
    return clocks


@pytest.fixture
def start(bundle, tmp_path, clocks):
    with write_run(tmp_path, bundle, {}) as store:

        def start(text):
            set_timetable(store, None, parse_until(text), rounds_chosen=False)
            return Timetable(store)

        yield start


def assert_ends_in(seconds, timetable, clocks):
    assert not timetable.is_out_of_time()
    clocks.wait(seconds - 1)
    assert not timetable.is_out_of_time()
    clocks.wait(2)
    assert timetable.is_out_of_time()


@pytest.mark.parametrize("stopped", [False, True])
@pytest.mark.parametrize("days", [30, -30])
def test_a_length_keeps_its_length(days, stopped, start, clocks):
    timetable = start("7d")
    clocks.wait(DAY_S)
    timetable.is_out_of_time()
    clocks.wall_s += days * DAY_S
    assert_ends_in(6 * DAY_S, start("7d") if stopped else timetable, clocks)
    assert start("7d").is_out_of_time()


def test_time_without_the_aggregator_counts_but_a_reboot_ends_nothing(start, clocks):
    start("7d")
    clocks.wait(DAY_S)
    start("7d")
    clocks.wall_s, clocks.steady_s = clocks.wall_s + 30 * DAY_S, 50.0
    assert_ends_in(6 * DAY_S - 50, start("7d"), clocks)


@pytest.mark.parametrize(("text", "left_s"), [("6:00", 15 * 3600), ("2030-02-01 15:00", DAY_S)])
def test_a_time_of_day_and_a_date_follow_the_new_clock(text, left_s, start, clocks):
    timetable = start(text)
    clocks.wall_s = datetime(2030, 1, 31, 15).timestamp()
    assert_ends_in(left_s, timetable, clocks)


@pytest.mark.slow
def test_a_real_aggregator_trains_on_through_a_correction(mosquitto, bundle, data_file, processes, tmp_path):
    (clock := tmp_path / "clock").write_text("+0")
    # The library alone, since the wrapper would fix the offset and would not pass on the signal that ends the test.
    library = subprocess.check_output([program("faketime"), "-f", "+0", "printenv", "LD_PRELOAD"], text=True).strip()
    faked = ["env", f"LD_PRELOAD={library}", "FAKETIME_DONT_FAKE_MONOTONIC=1", "FAKETIME_CACHE_DURATION=1"]
    faked.append(f"FAKETIME_TIMESTAMP_FILE={clock}")
    processes.client(mosquitto.url, NAMES[0], data_file)
    options = ["--out", tmp_path / "run", "--broker", mosquitto.url, "--min-devices=1", "--until=7d", "--no-dashboard"]
    aggregator = processes.spawn([*faked, *EDGEMAPO, "serve", bundle.path, *options])
    until(lambda: progress(tmp_path / "run")["rounds"])
    clock.write_text("+30d")
    until(lambda: "The clock has jumped" in aggregator.log.read_text())
    rounds = progress(tmp_path / "run")["rounds"]
    until(lambda: progress(tmp_path / "run")["rounds"] > rounds + 5)
    assert aggregator.poll() is None
