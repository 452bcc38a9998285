"""Both state machines under seeded faults. `make test-faults` runs 10,000 schedules."""

import os
import random

import pytest

from support.conversation import Conversation, digests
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
    return {row["round"]: row["digest"] for row in talk.aggregator.store.all("SELECT round, digest FROM rounds")}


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
        for name in set(NAMES) - talk.devices.keys():
            talk.start_device(name)
        talk.wire.extend(held)
        talk.run()
        # A device that the faults kept from the last exchange is brought up to date by serving the run again.
        while talk.wire:
            talk.step()
        talk.start_aggregator()
        result = talk.run()
        assert seen.items() <= committed(talk).items() and result["rounds"] == ROUNDS
        assert digests(result) == {result["model_digest"]} and all(each.finished for each in talk.devices.values())
        sums = talk.aggregator.store.all("SELECT sum(weight) AS total FROM answers WHERE phase = 2 GROUP BY round")
        assert [row["total"] for row in sums] == pytest.approx([1] * len(sums)), "an update was counted twice"


@pytest.mark.parametrize(
    "first", [pytest.param(first, marks=[pytest.mark.slow] * (first > 0)) for first in range(0, SCHEDULES, AT_ONCE)]
)
def test_every_schedule_ends_on_one_model(first, bundle, tmp_path):
    for seed in range(first, first + AT_ONCE):
        print("seed", seed)
        play(seed, bundle, tmp_path / str(seed))
