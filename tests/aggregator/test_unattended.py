"""What a long run needs: a timetable, the best round, and a store that stays small."""

import csv
import time
from datetime import datetime

import numpy as np
import pytest
from safetensors.numpy import load_file

from edgemapo.aggregator.report import report
from edgemapo.aggregator.reporting.spreadsheet import write_csv
from edgemapo.aggregator.serve import serve
from edgemapo.aggregator.store import thinning
from edgemapo.aggregator.store.best import keep_if_best
from edgemapo.aggregator.store.database import read_run, write_run
from edgemapo.aggregator.store.tables.scores import TEST_SET
from edgemapo.aggregator.timetable import parse_every, parse_until
from edgemapo.core.errors import UserError
from edgemapo.export.finishing.finish import trained_model
from edgemapo.simulation.simulator import simulate
from support.conversation import Conversation, digests
from support.databases import sql, sql_value
from support.hooks import each_round
from support.processes import progress, refusal, run, until
from support.runs import fill, synthetic_run
from support.task import NAMES, blobs


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), (0.5, 0.5), ("10m", 600), (" 1H 30Min ", 5400), ("2 days", 172800), (".5s", 0.5)]
)
def test_intervals_as_people_type_them(text, seconds):
    assert parse_every(text) == seconds


def test_ends_as_people_type_them():
    assert parse_until("1 week").time == pytest.approx(time.time() + 604800, abs=5)
    assert parse_until("95%").accuracy == parse_until("95 %").accuracy == parse_until(0.95).accuracy == 0.95
    assert parse_until("2040-01-31 06:00").time == datetime(2040, 1, 31, 6).timestamp()
    assert parse_until("2040-01-01t00:00z").time == 2208988800
    morning = parse_until("6:00").time
    assert time.localtime(morning)[3:5] == (6, 0) and 0 < morning - time.time() <= 25 * 3600


@pytest.mark.parametrize("text", ["", "95", "0", "2 months", "01/02/2040", "-1h", "1,5h", "20400131", "999999999w"])
def test_an_unclear_time_is_refused(text):
    with pytest.raises(UserError, match="a length"):
        parse_until(text)
    if not text.isdigit():
        with pytest.raises(UserError, match="such as"):
            parse_every(text)


@pytest.fixture
def fleet(mosquitto, data_file, processes):
    for name in NAMES[:2]:
        processes.client(mosquitto.url, name, data_file)
    return {"broker": mosquitto.url, "min_devices": 2}


@pytest.mark.slow
def test_every_spaces_rounds_and_until_keeps_its_first_meaning(fleet, bundle, tmp_path):
    def crash(record):
        if record.round == 2:
            raise KeyboardInterrupt

    out, timetable = tmp_path / "run", {"every": "1.5s", "until": "11s"}
    with pytest.raises(KeyboardInterrupt):
        serve(bundle.path, out, on_round=crash, **fleet, **timetable)
    with read_run(out) as store:
        end = store.facts.until.time
    result = serve(bundle.path, out, **fleet, **timetable)
    with read_run(out) as store:
        times = [record.time for record in store.rounds.records()]
        assert store.facts.until.time == end < time.time()
    assert 3 <= result["rounds"] <= 8 and times[-1] - times[1] > 1.5 * (len(times) - 2) - 0.5
    assert result["finished"] and result["settings"]["schedule"] == "endless"
    assert digests(result) == {result["model_digest"]}
    assert serve(bundle.path, out, **fleet)["rounds"] == result["rounds"]


def test_until_an_accuracy(fleet, bundle, tmp_path):
    result = serve(bundle.path, tmp_path / "run", until="85%", evaluate_every=1, **fleet)
    assert [point["accuracy"] >= 0.85 for point in result["history"]] == [False] * (result["rounds"] - 1) + [True]
    assert result["best_round"] == result["rounds"] > 1


def test_a_run_with_no_devices_still_ends_on_time(mosquitto, bundle, tmp_path):
    result = serve(bundle.path, tmp_path / "run", broker=mosquitto.url, until="1.2s", deadline_s=0.2, min_devices=1)
    assert result["finished"] and result["rounds"] == 0


def test_a_time_that_has_passed_is_refused(bundle, tmp_path):
    assert "has passed" in refusal("serve", bundle.path, "--out", tmp_path / "run", "--until", "2020-01-01")


@pytest.mark.slow
def test_a_pause_outlasts_a_restart(fleet, bundle, processes, tmp_path):
    out = tmp_path / "run"
    command = ["serve", bundle.path, "--out", out, "--broker", fleet["broker"], "--min-devices=2", "--until=never"]
    first = processes.start(*command)
    until(lambda: progress(out)["rounds"] > 200)
    assert run("pause", out).returncode == 0
    until(lambda: "Paused" in first.log.read_text())
    rounds = report(out)["rounds"]
    first.kill()
    second = processes.start(*command)
    until(lambda: "Paused" in second.log.read_text())
    assert report(out)["rounds"] == rounds
    assert run("resume", out).returncode == 0
    until(lambda: progress(out)["rounds"] > rounds)
    assert "holds no run" in refusal("pause", tmp_path)


def test_finish_takes_the_best_round_or_a_recent_one(bundle, tmp_path):
    seen, out, x = {}, tmp_path / "run", blobs().x[:5]

    def watch(aggregator):
        seen[aggregator.history.round] = aggregator.history.weights.copy()

    result = simulate(
        bundle.path, blobs(), out, rounds=300, evaluate_every=2, schedule="constant", on_tick=each_round(watch)
    )
    best = max(result["history"], key=lambda point: (round(point["accuracy"], 9), -point["loss"]))["round"]
    assert result["best_round"] == best < 300 and len(list(out.glob("best-*"))) <= 2
    for wanted, number in (("Best", best), (299, 299)):
        assert run("finish", out, "--out", tmp_path / "m.safetensors", "--round", wanted).returncode == 0
        assert (load_file(tmp_path / "m.safetensors")["0.weight"] == seen[number][:480].reshape(40, 12)).all()
    assert not np.array_equal(trained_model(out, "best")(x), trained_model(out)(x))
    for wanted in (1, 301):
        with pytest.raises(UserError, match=r"does not keep round .* to 300"):
            trained_model(out, wanted)
    with pytest.raises(UserError, match="last, best"):
        trained_model(out, "worst")


@pytest.mark.parametrize(
    ("later", "wins"),
    [
        ({"a": 0.9, "b": 0.9, "c": 0.6}, True),
        ({"a": 0.9, "b": 0.85}, False),  # a higher mean, only because c is away
        ({"a": 1.0}, False),  # too few to tell
        ({"a": 0.1, "b": 0.1, "c": 0.1, TEST_SET: 0.8}, True),
    ],
)
def test_the_best_round_is_judged_like_for_like(later, wins, bundle, tmp_path):
    with write_run(tmp_path, bundle, {}) as store:
        for round, scores in enumerate([{"a": 0.9, "b": 0.9, "c": 0.5, TEST_SET: 0.7}, later], 1):
            for name, accuracy in scores.items():
                store.scores.add(round, name, rows=10, accuracy=accuracy, loss=1 - accuracy)
            keep_if_best(store, round, np.zeros(1, np.float32))
        assert store.facts.best_round == 1 + wins


def flat(value, path=""):
    if isinstance(value, dict):
        return {key: leaf for name, each in value.items() for key, leaf in flat(each, f"{path}/{name}").items()}
    return {path: value}


def test_thinning_keeps_totals_and_the_costs_of_what_is_left(bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(thinning, "MOST_ROWS", 400)
    with write_run(tmp_path, bundle, {}) as store:
        fill(store, rounds=500, per_round=3, every=10)
        sql(tmp_path, "UPDATE answers SET weight = round / 500.0, throttled = round % 4 WHERE phase = 2")
        store.facts.best_round = 70
        store.commit()
        before = report(tmp_path)
        for most_rows in (1000, 400):  # the second merges what is already merged
            monkeypatch.setattr(thinning, "MOST_ROWS", most_rows)
            store.thinner().tidy()
        assert (
            max(sql_value(store.folder, f"SELECT count(*) FROM {table}") for table in ("answers", "energy", "rounds"))
            <= 300
        )
    after = report(tmp_path)
    assert flat(after["devices"]) == pytest.approx(flat(before["devices"]))
    assert all(point in before["history"] for point in after["history"])
    assert {70, 490, 500} < {point["round"] for point in after["history"]} and 400 < after["thinned_to_round"] < 480
    write_csv([tmp_path], tmp_path / "run.csv")
    with open(tmp_path / "run.csv") as file:
        assert sum(int(row["updates"] or 0) for row in csv.DictReader(file)) == 1500


def test_a_run_thins_itself_and_still_resumes(bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(thinning, "MOST_ROWS", 200)
    with Conversation(tmp_path, bundle, rounds=300, evaluate_every=5) as talk:
        talk.run(to_round=170)
        talk.start_aggregator()
        result = talk.run()
        store = talk.aggregator.store
        assert sql_value(store.folder, "SELECT count(*) FROM answers") < 220
        assert sql_value(store.folder, "SELECT sum(merged) FROM answers WHERE phase = 2") == 1200
    assert digests(result) == {result["model_digest"]}
    assert trained_model(tmp_path / "run", "best").round == result["best_round"]


def test_a_run_of_format_1_opens_whole(bundle, tmp_path):
    before = report(synthetic_run(tmp_path, bundle))
    for column in ("merged", "throttled_answers", "under_voltage_answers"):
        sql(tmp_path, f"ALTER TABLE answers DROP {column}")
    sql(tmp_path, "PRAGMA user_version = 1")
    assert report(tmp_path) == before
