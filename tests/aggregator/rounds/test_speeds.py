"""Slow devices and dropouts, on the simulator's clock."""

import math
import random
from itertools import pairwise

import numpy as np
import pytest

from edgemapo.aggregator.rounds.roster import sample
from edgemapo.aggregator.rounds.speeds import fitted_steps
from edgemapo.aggregator.store.tables.devices import Account
from edgemapo.aggregator.strategy.interface import Contribution
from edgemapo.aggregator.strategy.mixing import extrapolated
from edgemapo.core.method.layout import Block, Layout
from edgemapo.core.protocol.messages import Invitation, Phase, Update
from edgemapo.simulation.simulator import simulate
from support.conversation import Conversation, digests
from support.databases import sql, sql_value
from support.hooks import each_round
from support.task import blobs

SLOW = 4  # of 20


@pytest.fixture
def play(bundle, tmp_path):
    def play(step_s=1.0, dropout=0.0, **settings):
        """The report, and the steps and clock of each round. The first four names are ten times slower."""
        steps, times, names = {}, [], []

        def duration_s(name, answer):
            if not isinstance(answer, Update):
                return 0.1
            steps[name] = answer.steps
            if random.Random(f"{name} {answer.stamp.round} {answer.stamp.attempt}").random() < dropout:
                return math.inf
            return answer.steps * step_s * (10 if name in sorted(names)[:SLOW] else 1)

        result = simulate(
            bundle.path,
            blobs(4000),
            tmp_path / "run",
            devices=20,
            split="iid",
            threads=1,
            alter_data=lambda name, data: names.append(name) or data,
            duration_s=duration_s,
            on_tick=each_round(lambda aggregator: times.append(aggregator.now)),
            **{"rounds": 60, "evaluate_every": 0} | settings,
        )
        devices = [result["devices"][name] | {"steps": steps[name]} for name in sorted(names)]
        return result, devices[:SLOW], devices[SLOW:], np.diff(times)

    return play


def mean(devices, key):
    return np.mean([device[key] for device in devices])


@pytest.mark.parametrize("loss_from", ["before", "after"])
def test_a_slow_device_gets_fewer_steps_and_the_same_weight(loss_from, play):
    _, slow, fast, rounds_s = play(steps=10, loss_from=loss_from, deadline_s=200)
    assert {each["steps"] for each in slow} == {2} and {each["steps"] for each in fast} == {10}
    assert mean(slow, "updates") == 60 and set(rounds_s[1:]) == {20}
    assert mean(slow, "mean_weight") == pytest.approx(mean(fast, "mean_weight"), rel=0.1)


def test_a_device_slower_than_the_deadline_is_not_shut_out(play):
    result, slow, _, _ = play(deadline_s=30)
    assert result["events"]["late"] == SLOW and mean(slow, "updates") > 50


def test_one_step_beyond_the_deadline_names_the_fix(play):
    result, slow, _, _ = play(deadline_s=8, steps=2, rounds=60)
    assert mean(slow, "updates") == 0
    assert any("Raise --deadline-s" in event["detail"] for event in result["latest_events"])


def test_spares_make_up_for_dropouts_and_leave_slow_devices_their_share(play, tmp_path):
    result, slow, fast, rounds_s = play(dropout=0.3, per_round=8, rounds=150)
    assert (
        sql_value(tmp_path / "run", "SELECT count(*) / 130.0 FROM answers WHERE phase = ? AND round > 20", Phase.TRAIN)
        > 7.5
    )
    assert sql_value(tmp_path / "run", "SELECT avg(invited) FROM rounds WHERE round > 20") > 10
    assert mean(slow, "updates") > 0.7 * mean(fast, "updates")
    assert np.median(rounds_s) < 50 < result["settings"]["deadline_s"]
    assert result["accuracy"] > 0.85


def test_presets_without_self_tuning_keep_their_steps(play):
    _, slow, _, _ = play(preset="paper", rounds=4)
    assert {each["steps"] for each in slow} == {5} and mean(slow, "updates") == 4


def test_brief_training_is_never_cut(play):
    assert {each["steps"] for each in play(step_s=0.01, rounds=4)[1]} == {5}


def test_a_device_on_trial_gets_as_many_steps_as_the_deadline_allows():
    accounts = {name: Account(step_s=step_s) for name, step_s in {"a": 1, "b": 1, "slow": 10, "tried": 10}.items()}
    assert fitted_steps(accounts, 10, 80, lambda name: name == "tried") == {"slow": 2, "tried": 4}


def test_a_short_update_is_stretched_and_its_loss_follows_the_others():
    b, layout = np.ones(2, np.float32), Layout((Block(1), Block(1, role="statistics")))
    updates = extrapolated(
        {"fast": Contribution(9, 1.0, 2.0, 4, b), "slow": Contribution(9, 3.0, 3.0, 1, b)}, 4, layout
    )
    assert updates["fast"].loss == 1 and updates["slow"].loss == 1.5 and updates["slow"].loss_before == 3
    assert updates["slow"].b.tolist() == [2, 1] and updates["fast"].b.tolist() == [1, 1]


def test_a_tenure_keeps_devices_for_a_while_and_is_fair():
    names = [f"d{index}" for index in range(100)]
    cohorts = [set(sample(names, 10, 0, round, tenure=10)) for round in range(1500)]
    newcomers = [len(now - before) for before, now in pairwise(cohorts)]
    assert 0.8 < np.mean(newcomers) < 2 and max(newcomers) < 7
    assert len(set().union(*cohorts)) == 100


def test_only_a_panel_evaluates_before_the_end(bundle, tmp_path):
    with Conversation(tmp_path, bundle, per_round=1, panel=2, evaluate_every=2) as talk:
        result = talk.run()
        scores = sql(talk.aggregator.store.folder, "SELECT group_concat(device) AS who FROM scores GROUP BY round")
    assert [row["who"].count(",") + 1 for row in scores] == [2, 2, 4] and scores[0] == scores[1]
    assert digests(result) == {result["model_digest"]}


def test_a_device_that_turns_up_during_the_finish_gets_the_model(bundle, tmp_path):
    with Conversation(tmp_path, bundle) as talk:
        talk.run(to_round=2)
        talk.stop_device("di")
        while not any(isinstance(each, Invitation) and each.stamp.phase == Phase.TRAIN for _, each in talk.heard):
            talk.step()
        talk.start_device("di")
        talk.wire.rotate()
        result = talk.run()
    assert digests(result) == {result["model_digest"]}
