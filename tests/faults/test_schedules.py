"""Both state machines under seeded faults. `make test-faults` runs 10,000 schedules."""

import os
import random
import shutil

import pytest

from edgemapo.aggregator.rounds.answers import accept
from edgemapo.aggregator.rounds.learner import Learner
from edgemapo.aggregator.store.database import write_run
from edgemapo.aggregator.store.history import History
from edgemapo.aggregator.strategy.choosing import choose_strategy
from edgemapo.core.protocol.messages import Phase, Update
from support.conversation import Conversation, digests
from support.databases import skip_syncing, sql
from support.task import NAMES

SCHEDULES, AT_ONCE, ROUNDS = int(os.environ.get("EDGEMAPO_SCHEDULES", 200)), 20, 6
FAULTY_STEPS = 250


def fault(talk, dice, held):
    """Lose, repeat, hold back or reorder a message, or crash a side."""
    kind, name = (
        dice.choice(["lose", "repeat", "hold", "release", "reorder"] * 3 + ["device", "aggregator"]),
        dice.choice(NAMES),
    )
    if kind == "device":
        talk.stop_device(name, will=dice.random() < 0.5)
        if dice.random() < 0.7:
            talk.start_device(name)
    elif kind == "aggregator":
        talk.start_aggregator()
    elif kind == "release" and held:
        talk.wire.append(held.pop(dice.randrange(len(held))))
    elif talk.wire:
        message = talk.wire.popleft()
        talk.wire.extend({"repeat": [message, message], "reorder": [message]}.get(kind, []))
        held.extend([message] * (kind == "hold"))


def committed(talk):
    return {record.round: record.digest for record in talk.aggregator.store.rounds.records()}


def mixed_once_each(talk, folder):
    """The digest that comes of mixing, with no protocol, one update from each device that each round records."""
    heard = sorted((each for each in talk.heard if isinstance(each[1], Update)), key=lambda each: each[1].stamp)
    latest = {(update.stamp.round + 1, update.stamp.phase, name): update for name, update in heard}
    with write_run(folder, talk.bundle, talk.settings, simulated=True) as store:
        skip_syncing(store)
        learner = Learner(store, history := History(store), choose_strategy(store.settings), lambda *_: None)

        def cohort(*key):
            rows = sql(talk.folder / "run", "SELECT device FROM answers WHERE round = ? AND phase = ?", *key)
            return {row["device"]: accept(latest[*key, row["device"]], history.layout, 3) for row in rows}

        for round in range(1, ROUNDS + 1):
            training, updates = learner.training(cohort(round, Phase.PROBE)), cohort(round, Phase.TRAIN)
            learner.commit(learner.prepare(training, updates).entry, training, updates, len(updates))
        return history.digest.hex()


def play(seed, bundle, folder):
    dice, held, seen = random.Random(seed), [], {}
    method = dice.choice([{}, {"per_round": 2}, {"preset": "fedavg"}, {"alignment": "full"}])
    with Conversation(folder, bundle, rounds=ROUNDS, evaluate_every=2, deadline_s=20, **method) as talk:
        for _ in range(FAULTY_STEPS):
            if dice.random() < 0.25:
                fault(talk, dice, held)
            talk.step()
            before, seen = seen, committed(talk)
            assert before.items() <= seen.items(), "a committed round was lost or changed"
            if talk.aggregator.history.round >= ROUNDS - 1:
                break  # the faults end before the run does, so that all devices are there to be checked
        for name in set(NAMES) - talk.devices.keys():
            talk.start_device(name)
        talk.wire.extend(held)
        result = talk.run()
        assert seen.items() <= committed(talk).items() and result["rounds"] == ROUNDS
        assert digests(result) == {result["model_digest"]} and all(each.finished for each in talk.devices.values())
        assert mixed_once_each(talk, folder / "again") == result["model_digest"], "an update was lost or counted twice"
        counts = sql(
            talk.folder / "run", "SELECT device, total(phase = ?) AS n FROM answers GROUP BY device", Phase.TRAIN
        )
        assert {row["device"]: row["n"] for row in counts} == {n: d["updates"] for n, d in result["devices"].items()}


@pytest.mark.parametrize(
    "first", [pytest.param(first, marks=[pytest.mark.slow] * (first > 0)) for first in range(0, SCHEDULES, AT_ONCE)]
)
def test_every_schedule_ends_on_one_model(first, bundle, tmp_path):
    for seed in range(first, first + AT_ONCE):
        print("seed", seed)
        play(seed, bundle, tmp_path / str(seed))
        shutil.rmtree(tmp_path / str(seed))
