"""Whole runs on a mock board whose power is known, under a clock that the test owns."""

import csv
import random
import shutil
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families
from pytest import approx

from edgemapo.aggregator.report import compare
from edgemapo.aggregator.reporting.metrics import exposition
from edgemapo.aggregator.reporting.spreadsheet import write_csv
from edgemapo.aggregator.reporting.standing import standing
from edgemapo.aggregator.rounds.stage_clock import divide
from edgemapo.aggregator.store.tables.stages import STAGES, Portion
from edgemapo.aggregator.timetable import pause, resume
from edgemapo.cli.display.reports import show_report
from edgemapo.core.energy_tally import Reading
from edgemapo.core.mqtt.link import Traffic
from edgemapo.core.protocol.messages import Health
from edgemapo.edge_client.meters.meter import Meter
from edgemapo.edge_client.service.workspace import LocalWorkspace
from edgemapo.edge_client.state import StateFolder
from edgemapo.edge_client.trainer import Trainer
from support.conversation import Conversation
from support.runs import BOARD

IDLE_WATTS, BUSY_WATTS, ROUNDS = 2, 6, 5
ROUND_S, LOADING_S, PROFILE_S = 3, 2, 50


class Board:
    """An energy meter and the meter's clock in one."""

    idle_watts = IDLE_WATTS

    def __init__(self, talk, resolution_s):
        self.talk, self.resolution_s, self.busy_s = talk, resolution_s, 0

    def reading(self):
        return Reading(IDLE_WATTS * self.talk.now + (BUSY_WATTS - IDLE_WATTS) * self.busy_s, self.talk.now)

    def slowed(self, function, seconds):
        def slow(*arguments, **keywords):
            self.talk.now, self.busy_s = self.talk.now + seconds, self.busy_s + seconds
            return function(*arguments, **keywords)

        return slow


@pytest.fixture
def metered_run(tmp_path, bundle):
    def run(name, *, wait_s=0, pause_s=0, state_of=None, resolution_s=0.5, is_released=False, **settings):
        """The run is paused for `wait_s` before round 1, and for `pause_s` after round 2."""
        folder = tmp_path / name
        if state_of:
            shutil.copytree(tmp_path / state_of / "ann", folder / "ann")
        with (
            Conversation(folder, bundle, names=[], rounds=ROUNDS, min_devices=1, **settings) as talk,
            pytest.MonkeyPatch.context() as patch,
        ):
            board = Board(talk, resolution_s)
            clock = SimpleNamespace(perf_counter_ns=lambda: round(talk.now * 1e9), process_time_ns=lambda: 0)
            patch.setattr("edgemapo.edge_client.meters.meter.time", clock)
            patch.setattr(Trainer, "train", board.slowed(Trainer.train, ROUND_S))
            patch.setattr(StateFolder, "end_download", board.slowed(StateFolder.end_download, LOADING_S))
            patch.setattr(LocalWorkspace, "profile", board.slowed(lambda *_: "null", PROFILE_S))
            patch.setattr(LocalWorkspace, "health", lambda _: Health("1", "board", energy_source=BOARD))
            talk.meter.close()
            talk.meter = Meter(Traffic(), board)
            if is_released:
                switch = talk.meter.switch
                talk.meter.switch = lambda activity, *more: switch(activity.replace("setup", "transfer"), *more)
            talk.start_device("ann")
            for round_before, seconds in ((0, wait_s), (1, pause_s)):
                talk.run(to_round=round_before)
                if seconds:
                    pause(folder / "run")
                    while talk.aggregator.timetable.hold != "paused":
                        talk.step()
                    end = talk.now + seconds
                    while talk.now < end:
                        talk.step()
                    resume(folder / "run")
            return SimpleNamespace(folder=folder / "run", result=talk.run(), standing=standing(talk.aggregator))

    return run


def joules(run):
    return {stage: spent["energy_joules"] for stage, spent in run.result["devices"]["ann"]["stages"].items()}


def test_each_stage_gets_its_own_energy_and_bytes(metered_run, bundle):
    run = metered_run("run", wait_s=100, pause_s=200, profile=True)
    seconds = {"setup": LOADING_S, "profiling": PROFILE_S, "training": ROUNDS * ROUND_S}
    idling = {"idling": IDLE_WATTS * (101 + 201)}  # the run sees that it is resumed at its next tick
    assert joules(run) == approx({stage: BUSY_WATTS * each for stage, each in seconds.items()} | idling)
    ann = run.result["devices"]["ann"]
    for key in ("bytes_up", "bytes_down", "energy_joules", "energy_above_idle_joules", "energy_metered_s"):
        assert sum(stage[key] for stage in ann["stages"].values()) == approx(ann[key])
    assert 0 < ann["stages"]["setup"]["bytes_down"] - bundle.path.stat().st_size < 500
    assert ann["stages"]["profiling"]["bytes_up"] > 0 < ann["stages"]["idling"]["bytes_up"]


def test_only_training_counts_towards_a_target(metered_run):
    runs = [
        metered_run("plain"),
        metered_run("cached", state_of="plain"),
        metered_run("profiled", profile=True),
        metered_run("late", wait_s=500),
        metered_run("paused", pause_s=500),
    ]
    plain, *others = compare([run.folder for run in runs])["cost_to_target"].values()
    assert (plain["measured_joules"], plain["time_s"]) == approx((BUSY_WATTS * ROUNDS * ROUND_S, ROUNDS * ROUND_S))
    for other in others:
        assert other == plain | {"bytes": approx(plain["bytes"], rel=0.02)}  # an answer's figures vary in length
    assert runs[0].result["bytes_down"] > 5 * runs[1].result["bytes_down"]


def test_a_released_client_leaves_its_set_up_unknown(metered_run):
    found = joules(metered_run("run", wait_s=20, is_released=True))
    assert found == {"setup": None, "profiling": 0, "idling": None, "training": approx(BUSY_WATTS * ROUNDS * ROUND_S)}


def test_training_too_brief_for_the_meter_is_unknown_beside_a_pause(metered_run):
    run = metered_run("run", wait_s=100, pause_s=100, resolution_s=10)
    assert joules(run)["training"] is None and joules(run)["idling"] == approx(IDLE_WATTS * 202)
    assert compare([run.folder])["cost_to_target"][str(run.folder)]["measured_joules"] is None


def test_the_terminal_the_csv_and_prometheus_agree(metered_run, tmp_path, capsys):
    run = metered_run("run", wait_s=100, profile=True)
    show_report(run.result, False)
    lines = capsys.readouterr().out.splitlines()
    assert any(line.split()[:1] == ["Profiling"] and line.split()[-2:] == ["300", "J"] for line in lines)
    write_csv([run.folder], tmp_path / "rows.csv")
    rows = list(csv.DictReader((tmp_path / "rows.csv").read_text().splitlines()))
    families = text_string_to_metric_families(exposition(run.folder, run.standing).decode())
    samples = {(each.name, each.labels.get("stage")): each.value for family in families for each in family.samples}
    for stage, spent in run.result["stages"].items():
        in_csv = [sum(float(row[f"stage_{stage}_{unit}"] or 0) for row in rows) for unit in ("bytes", "joules")]
        assert in_csv == approx([spent["bytes_up"] + spent["bytes_down"], spent["measured_joules"]])
        assert samples["edgemapo_device_stage_measured_joules_total", stage] == spent["measured_joules"]
        assert samples["edgemapo_device_stage_down_bytes_total", stage] == spent["bytes_down"]


def test_shares_add_up_to_what_was_metered():
    chance = random.Random(0)
    for _ in range(500):
        portions = chance.sample([Portion(stage, each) for stage in STAGES for each in (True, False)], 3)
        pieces = {each: Reading(chance.choice([0, 1, 500]), chance.choice([0.001, 1, 600])) for each in portions}
        total = Reading(chance.choice([0, 3, 900]), chance.uniform(1, 900))
        shares = divide(total, pieces).values()
        assert tuple(map(sum, zip(*shares, strict=True))) == approx(total) and min(map(min, shares)) >= 0
