"""Weights, alignments and guards, on vectors worked by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgemapo.aggregator.settings import Settings
from edgemapo.aggregator.strategy.alignment import fair_angle_degrees
from edgemapo.aggregator.strategy.choosing import choose_strategy
from edgemapo.aggregator.strategy.guards import capped
from edgemapo.aggregator.strategy.interface import Contribution, RunContext
from edgemapo.aggregator.strategy.pacing import Pace, Pacer, draw
from edgemapo.aggregator.strategy.weighting import entropy_weights, solved_tau
from edgemapo.core.errors import UserError
from edgemapo.core.method import codec
from edgemapo.core.method.layout import Block, Layout
from edgemapo.core.protocol.messages import Training

LAYOUT, LN2 = Layout((Block(2),)), np.log(2)


def update(b, rows=10, loss=1.0, before=1.0, steps=2):
    return Contribution(rows, loss, before, steps, np.float32(b))


def mixer(notes=None, layout=LAYOUT, **chosen):
    """With a list for `notes`, the guards are on."""
    strategy = choose_strategy(settings := Settings(steps=2, guards=notes is not None, **chosen))
    strategy.run = RunContext(settings, layout, 10, {}, lambda device, kind, _: notes.append((device, kind)))
    strategy.start()
    return strategy


def test_entropy_weights_and_their_cap():
    assert entropy_weights(np.array([10, 30]), np.array([1, 1 + LN2 / 2]), 0.5) == pytest.approx([1 / 7, 6 / 7])
    assert capped(np.array([0.7, 0.2, 0.05, 0.05]), 0.5) == pytest.approx([0.5, 1 / 3, 1 / 12, 1 / 12])


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_the_solved_temperature_keeps_its_entropy_at_any_scale(scale):
    losses = scale * np.linspace(0.1, 2, 10)
    weights = entropy_weights(np.ones(10), losses, solved_tau(losses, 0.8))
    assert 8 <= np.exp(-weights @ np.log(weights)) < 8.4


@pytest.mark.parametrize(
    ("weighting", "first"), [("uniform", 1 / 2), ("rows", 1 / 4), ("qffl", 1 / 10), ("afl", 1 / (1 + np.exp(0.2)))]
)
def test_the_weightings_for_comparison(weighting, first):
    updates = {"a": update([1, 0], 10, before=1), "b": update([0, 1], 30, before=3)}
    assert mixer(weighting=weighting).aggregate(updates, 0).b == pytest.approx([first, 1 - first])


def test_a_user_can_bring_a_weighting(tmp_path):
    (tmp_path / "w.py").write_text("def roots(c): return c.rows ** 0.5\ndef broken(c): return -c.rows")
    updates = {"a": update([1, 0], 1), "b": update([0, 1], 9)}
    assert mixer(weighting=f"{tmp_path}/w.py:roots").aggregate(updates, 0).b == pytest.approx([0.25, 0.75])
    with pytest.raises(UserError, match="finite share"):
        mixer(weighting=f"{tmp_path}/w.py:broken").aggregate(updates, 0)


def test_the_alignments():
    assert fair_angle_degrees(np.array([1.0, 0])) == pytest.approx(45) and fair_angle_degrees(np.ones(2)) < 1e-5
    # p = (1/2, 1/2) and q = (1/3, 2/3); the fair angle is 45 degrees.
    updates = {"a": update([6, 0], before=0), "b": update([0, 6], before=LN2)}
    unfair, fair = ({"tau": 1.0, "theta_degrees": theta, "loss_from": "after"} for theta in (15.0, 60.0))
    assert mixer(alignment="prac", **unfair).aggregate(updates, 0).b == pytest.approx([(3 + 2) / 2, (3 + 4) / 2])
    assert mixer(alignment="prac", **fair).aggregate(updates, 0).b == pytest.approx([(3 + 1.5) / 2] * 2)
    training = Training(draw=1, steps=2, rate=0.1, coding=codec.Coding())
    guide = mixer(alignment="full", bits_down=32, **unfair).configure(training, updates, 0).guide
    assert codec.decode(guide, LAYOUT) == pytest.approx([2, 4])
    blending = mixer(alignment="full", alpha=0.25, **fair)
    assert blending.configure(training, {"a": update([7, -1])}, 0) == training
    assert blending.aggregate(updates, 0).b == pytest.approx([4, 2])


@pytest.mark.parametrize(("how", "expected"), [("median", [2, 1]), ("trimmed", [7 / 3, 1]), ("krum", [1, 1])])
def test_robust_aggregations_ignore_an_outlier(how, expected):
    vectors = [[0, 1], [1, 1], [2, 1], [4, 1], [1e9, -1e9]]
    updates = {str(index): update(b) for index, b in enumerate(vectors)}
    assert mixer(aggregation=how).aggregate(updates, 0).b == pytest.approx(expected)


@given(st.lists(st.tuples(st.integers(1, 2**52), st.floats(-1e38, 1e38)), min_size=1, max_size=30))
def test_no_claim_earns_more_than_twice_the_uniform_share(claims):
    updates = {str(n): update([1, 1], rows, loss, loss) for n, (rows, loss) in enumerate(claims)}
    weights = list(mixer([]).aggregate(updates, 0).weights.values())
    assert sum(weights) == pytest.approx(1) and max(weights) <= 2.0001 / len(claims)


def test_a_liar_is_bounded_then_distrusted_while_a_hard_case_gains():
    honest = {name: update([1, 0], loss=0.5) for name in "abc"}
    updates = honest | {"liar": update([0, 1e9], rows=10**9, loss=50), "rare": update([1, 0], loss=1.5, before=6)}
    mixing = mixer(notes := [])
    first, *_, fourth = (mixing.aggregate(updates, round) for round in range(4))
    assert first.b[1] <= 0.4 + 1e-6 and fourth.weights["liar"] < 0.05 and fourth.weights["rare"] > 0.3
    assert set(notes) == {("liar", kind) for kind in ("update shortened", "rows bounded", "distrusted")}


def test_a_device_above_chance_is_trusted_while_it_makes_progress():
    mixing, served = mixer(notes := []), {name: update([1, 0], loss=0.2, before=0.3) for name in "abcd"}
    for round, loss in enumerate(12 * 0.9 ** np.arange(15)):
        weights = mixing.aggregate(served | {"new": update([1, 0], loss=loss, before=loss + 1)}, round).weights
        assert weights["new"] > 0.3
    assert not notes


def test_a_newcomers_update_may_be_as_long_as_the_fleets_once_were():
    mixing = mixer(notes := [], schedule="constant", weighting="uniform")
    mixing.aggregate({name: update([1, 0]) for name in "abc"}, 0)
    settled = {name: update([0.01, 0]) for name in "abc"}
    assert mixing.aggregate(settled | {"new": update([0, 2])}, 1).b[1] == pytest.approx(0.5) and not notes
    assert mixing.aggregate(settled | {"new": update([0, 5])}, 2).b[1] == pytest.approx(2.5 / 4, rel=0.01)
    assert mixing.aggregate(settled | {"new": update([0, 50])}, 3).b[1] == pytest.approx(1 / 4, rel=0.01)


@pytest.mark.parametrize("size", [1e-6, 1e3])
def test_a_step_has_the_pace_whatever_the_gradients_size(size):
    layout = Layout((Block(4, stride=0.1), Block(4, stride=0.01), Block(1, role="statistics")))
    pacer = Pacer(layout, Settings(pace=0.5, schedule="constant"), Pace())
    step = pacer.step(np.float32([size] * 4 + [-3 * size] * 4 + [7]), 0.1, 10)
    assert step == pytest.approx([0.05] * 4 + [-0.005] * 4 + [7])
    assert pacer.step(np.full(9, 1e4 * size, np.float32), 0.1, 11)[0] <= 2 * 0.05 * np.sqrt(10)


def test_when_a_is_redrawn():
    def draws(**settings):
        return [draw(Settings(**settings), round) for round in range(6)]

    assert draws() == [1, 2, 3, 4, 5, 6] and draws(redraw_every=0) == [1] * 6
    assert draws(redraw_every=2) == [1, 1, 3, 3, 5, 5] and draws(redraw_after=3) == [1, 1, 1, 4, 5, 6]
