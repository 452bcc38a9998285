"""What each of the papers' variants does, read from the messages of a whole run."""

import dataclasses
import itertools
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from edgemapo.aggregator.settings import SettingGroup, Settings
from edgemapo.core.method import codec
from edgemapo.core.protocol.messages import Invitation, Phase, Training, Update
from support.conversation import Conversation
from support.task import NAMES

# No pace, guards or rounding, so that a round's result is exactly what the strategy made.
PLAIN = {"preset": "fedeba", "alignment": "none", "exact_loss": False, "tau": 0.0, "loss_from": "before"}


class Round(NamedTuple):
    """Arrays have a row for each device."""

    training: Training
    b: np.ndarray
    rows: np.ndarray
    loss: np.ndarray
    loss_before: np.ndarray
    probes: np.ndarray
    mixed: np.ndarray
    change: np.ndarray

    @property
    def shares(self):
        """How much of each device's update is in the result."""
        return np.linalg.lstsq(self.b.T.astype(float), self.mixed)[0]


@pytest.fixture
def play(bundle, tmp_path):
    folders = itertools.count()

    def play(rounds=1, **settings):
        with Conversation(tmp_path / str(next(folders)), bundle, rounds=rounds, **PLAIN | settings) as talk:
            history, weights = talk.aggregator.history, []
            for round in range(rounds + 1):
                talk.run(to_round=round)
                weights.append(history.weights.copy())
            talk.run()

        def sent(kind, phase, round):
            heard = (each for name in NAMES for each in talk.sent(name, kind))
            return [each for each in heard if (each.stamp.phase, each.stamp.round) == (phase, round)]

        def vectors(updates):
            return np.array([codec.decode(update.vectors["b"], history.layout) for update in updates])

        entries = [entry for each in talk.sent("ann", Invitation) for entry in each.entries]
        return [
            Round(
                sent(Invitation, Phase.TRAIN, round)[0].training,
                vectors(updates := sent(Update, Phase.TRAIN, round)),
                *np.array([(update.rows, update.loss, update.loss_before) for update in updates]).T,
                vectors(sent(Update, Phase.PROBE, round)),
                codec.decode(entries[round].b, history.layout),
                weights[round + 1] - weights[round],
            )
            for round in range(rounds)
        ]

    return play


def normalised(weights):
    return pytest.approx(weights / weights.sum(), abs=1e-4)


def close_to(vector):
    return pytest.approx(vector, abs=1e-5)


def test_every_variant_is_tested_here():
    variants = {each.name for each in dataclasses.fields(Settings) if each.metadata["group"] == SettingGroup.VARIANTS}
    assert variants <= set(re.findall(r"(\w+)=", Path(__file__).read_text()))


def test_the_papers_layout_moves_all_weights_by_one_outer_product(play, bundle):
    s = bundle.layout("paper").blocks[0].s
    whole = bundle.manifest.weight_count // s * s
    paper, default = (play(layout=name)[0].change[:whole].reshape(-1, s) for name in ("paper", "default"))
    assert np.linalg.matrix_rank(paper, rtol=1e-3) == 1 < np.linalg.matrix_rank(default, rtol=1e-3)


@pytest.mark.parametrize(("every", "after", "directions"), [(1, 0, 4), (0, 0, 1), (2, 0, 2), (1, 2, 3)])
def test_each_draw_of_a_adds_one_direction(every, after, directions, play, bundle):
    s = bundle.layout("paper").blocks[0].s
    rounds = play(rounds=4, layout="paper", redraw_every=every, redraw_after=after)
    segments = np.concatenate([each.change[: 4 * s].reshape(4, s) for each in rounds])
    assert np.linalg.matrix_rank(segments, rtol=1e-3) == directions


def test_a_decaying_variance_shortens_later_steps(play):
    steady, decaying = (play(rounds=2, steps=1, schedule="constant", variance_decay=decay) for decay in (0.0, 3.0))
    assert decaying[0].change == close_to(steady[0].change) and decaying[1].change == close_to(steady[1].change / 4)


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [("constant", [1, 1, 1]), ("cosine", [1, 0.75, 0.25]), ("endless", 0.5 / np.sqrt([1, 1.005, 1.01]))],
)
def test_a_schedule_sets_the_devices_rate(schedule, factors, play):
    assert [each.training.rate for each in play(rounds=3, rate=1.0, schedule=schedule)] == close_to(factors)


def test_keep_uploads_only_the_largest_numbers(play):
    for whole, sparse in zip(play()[0].b, play(keep=0.25)[0].b, strict=True):
        largest = np.abs(whole) >= np.sort(np.abs(whole))[-round(len(whole) / 4)]
        assert sparse == close_to(np.where(largest, whole, 0))


@pytest.mark.parametrize(("end", "field"), [("before", "loss_before"), ("after", "loss")])
def test_entropy_weights_follow_the_loss_at_an_annealed_temperature(end, field, play):
    first, second = play(rounds=2, weighting="entropy", loss_from=end, tau=0.2, tau_decay=1.0)
    assert first.shares == normalised(first.rows * np.exp(getattr(first, field) / 0.2))
    assert second.shares == normalised(second.rows * np.exp(getattr(second, field) / 0.1))


def test_less_breadth_gives_the_worst_served_device_more(play):
    broad, narrow = (play(rounds=6, breadth=breadth)[-1] for breadth in (0.999, 0.3))
    gains = [(each.shares / each.rows * each.rows.sum())[each.loss_before.argmax()] for each in (broad, narrow)]
    assert 1 < gains[0] < 1.1 and gains[1] > 1.3


def test_q_is_the_exponent_of_the_loss(play):
    (round,) = play(weighting="qffl", q=7.0)
    assert round.shares == normalised(round.rows * round.loss_before**7)


def test_afl_remembers_who_was_badly_served(play):
    rounds = play(rounds=4, weighting="afl")
    assert rounds[-1].shares == normalised(np.exp(0.1 * sum(each.loss_before for each in rounds)))


def test_an_exact_loss_is_measured_after_the_last_step(play):
    (usual,), (exact,) = (play(steps=1, exact_loss=exact) for exact in (False, True))
    assert (usual.loss == usual.loss_before).all() and (exact.loss != exact.loss_before).all()
    assert exact.b == close_to(usual.b)


def test_full_alignment_blends_in_the_single_steps_when_losses_are_fair(play):
    (round,) = play(weighting="uniform", alignment="full", alpha=0.25, theta_degrees=90.0)
    assert round.mixed == close_to(0.75 * round.b.mean(axis=0) + 0.25 * round.probes.mean(axis=0))


def test_full_alignment_steers_each_local_step_when_they_are_not(play):
    (round,) = play(steps=1, tau=0.2, alignment="full", alpha=0.25, theta_degrees=0.0)
    fair = round.rows * np.exp(round.loss_before / 0.2)
    assert round.b == close_to(0.75 * round.probes + 0.25 * (fair / fair.sum()) @ round.probes)


def test_practical_alignment_needs_no_probe(play):
    (round,) = play(weighting="uniform", steps=4, alignment="prac", alpha=0.5, theta_degrees=90.0)
    assert not len(round.probes) and round.mixed == close_to(round.b.mean(axis=0) * (0.5 + 0.5 / 4))


def test_the_proximal_term_keeps_devices_near_the_global_model(play):
    free, held = (np.linalg.norm(play(layout="fedavg", rate=0.1, steps=20, proximal=mu)[0].b, axis=1) for mu in (0, 5))
    assert (held < free / 3).all()


def test_logit_adjustment_reaches_the_devices_loss(play):
    """With a strong prior for each device's most common class, the loss on the same batch is higher."""
    plain, adjusted = (play(logit_adjustment=strength)[0] for strength in (0.0, 10.0))
    assert adjusted.loss_before.mean() > plain.loss_before.mean() + 0.1


@pytest.mark.parametrize("rule", ["median", "trimmed"])
def test_a_robust_rule_drops_each_numbers_extremes(rule, play):
    (round,) = play(aggregation=rule)
    assert round.mixed == close_to(np.median(round.b, axis=0))  # of four, both keep the middle two


def test_krum_takes_one_devices_update(play):
    assert np.sort(play(aggregation="krum")[0].shares) == close_to([0, 0, 0, 1])
