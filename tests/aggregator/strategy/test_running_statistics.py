"""BatchNorm's running statistics: who may send them, and whose enter the model."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from edgemapo import Mix, Strategy, trained_model
from edgemapo.aggregator.settings import Settings
from edgemapo.aggregator.strategy.interface import Contribution, RunContext
from edgemapo.aggregator.strategy.running_statistics import RunningStatistics
from edgemapo.core.method import codec
from edgemapo.core.protocol.messages import Invitation, Training, Update
from edgemapo.edge_client.data.table import Dataset, Table
from edgemapo.edge_client.trainer import Trainer
from edgemapo.export.exporter import export
from edgemapo.simulation.simulator import simulate
from support.conversation import Conversation
from support.task import blobs

MEANS, STATISTICS = slice(-24, -12), slice(-24, None)


@pytest.fixture(scope="module")
def normalising(tmp_path_factory):
    torch.manual_seed(0)
    module = nn.Sequential(nn.BatchNorm1d(12), nn.Linear(12, 3))
    return export(module, tmp_path_factory.mktemp("bundle") / "b", data=blobs(), batch_rows=8, sweep=[])


@pytest.mark.parametrize(
    ("rows", "steps", "exact_loss", "sent"),
    [
        ([0], 5, False, False),
        (range(9), 50, False, False),
        ([*range(3)] * 40, 5, False, False),
        (range(100), 1, True, False),
        (range(10), 5, False, True),
        (range(100), 2, False, True),
    ],
)
def test_statistics_need_ten_different_rows_in_the_steps_taken(rows, steps, exact_loss, sent, normalising):
    trainer, table = Trainer(normalising, "default", normalising.initial_weights()), blobs()
    data = Dataset(table.x[list(rows)], table.y[list(rows)], np.arange(len(rows)), np.arange(0))
    training = Training(1, steps, 0.1, codec.Coding(), exact_loss=exact_loss)
    b, whole = (trainer.train(data, training, 0, 0, "ann", stays_here=stays).b for stays in (False, True))
    assert whole[STATISTICS].all() and (b[:-24] == whole[:-24]).all()
    assert (b[STATISTICS] == (whole[STATISTICS] if sent else 0)).all()


class PlainMean(Strategy):
    def aggregate(self, updates, round):
        return Mix(np.mean([update.b for update in updates.values()], axis=0))


@pytest.mark.parametrize(
    "settings",
    [{}, {"preset": "fedavg"}, {"preset": "fedeba", "theta_degrees": 0.0}, {"strategy": PlainMean()}]
    + [{"aggregation": rule} for rule in ("median", "krum")],
)
def test_one_row_devices_neither_dilute_nor_enter_the_statistics(settings, normalising, tmp_path):
    """cy behaves as a client of 0.1.0 does, and sends the statistics of its row."""
    table, moves = blobs(), []
    table = Table(table.x + 3, table.y, np.zeros(600, bool), ["bo", "cy"] + ["ann"] * 598)

    def tamper(name, upward, message):
        if not isinstance(message, Update):
            return [message]
        b = codec.decode(message.vectors["b"], layout).copy()
        if name == "ann":
            moves.append(b[STATISTICS])
            return [message]
        assert not b[STATISTICS].any()
        b[MEANS] = 0.4 * table.x[1] if name == "cy" else 0
        return [replace(message, vectors={"b": codec.encode(b, layout, codec.Coding())})]

    with Conversation(tmp_path, normalising, ("ann", "bo", "cy"), table, rounds=1, **settings) as talk:
        layout, talk.tamper = talk.aggregator.history.layout, tamper
        talk.run()
    moved = (trained_model(tmp_path / "run").weights - normalising.initial_weights())[STATISTICS]
    assert moved == pytest.approx(moves[-1], abs=1e-6)
    guides = [each.training.guide for each in talk.sent("ann", Invitation) if each.training and each.training.guide]
    assert len(guides) == ("theta_degrees" in settings)
    assert not any(codec.decode(guide, layout)[STATISTICS].any() for guide in guides)


def test_with_no_statistics_at_all_the_models_stay_and_the_report_says_so(normalising, tmp_path):
    result = simulate(normalising.path, blobs(40), tmp_path, devices=10, rounds=2)
    assert (trained_model(tmp_path).weights[STATISTICS] == normalising.initial_weights()[STATISTICS]).all()
    assert result["events"]["statistics unchanged"] == 2


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"devices": 2}, {"devices": 3}, {"devices": 10}, {"devices": 5, "per_round": 1}])
@pytest.mark.parametrize("fault", ["spikes", "unit"])
def test_one_devices_statistics_do_not_wreck_the_fleets(fault, settings, normalising, tmp_path):
    table = blobs(3000)
    spoilt = table.x.copy()
    if fault == "spikes":
        spoilt[::10, :4] = -5432  # no marker that a device would know
    else:
        spoilt[:, :4] = 1.8 * spoilt[:, :4] + 32

    def alter_data(name, data):
        return replace(data, x=spoilt) if name == "1" else data

    result = simulate(normalising.path, table, tmp_path, alter_data=alter_data, rounds=60, **settings)
    assert (trained_model(tmp_path)(table.x).argmax(axis=1) == table.y).mean() > 0.88
    named = {event["device"] for event in result["latest_events"] if event["kind"].startswith("statistics")}
    assert "1" in named and (named == {"1"} or "per_round" in settings)


@pytest.mark.slow
def test_statistics_that_were_wrecked_recover(normalising, tmp_path):
    table = blobs(3000)
    spoilt = np.where(np.arange(3000)[:, None] % 10, table.x, np.float32(-5432))
    run = {"devices": 3, "alter_data": lambda name, data: replace(data, x=spoilt) if name == "1" else data}
    wrecked = simulate(normalising.path, table, tmp_path, rounds=10, guards=False, **run)
    healed = simulate(normalising.path, table, tmp_path, rounds=70, guards=True, **run)
    assert wrecked["devices"]["0"]["accuracy"] < 0.5 and healed["devices"]["0"]["accuracy"] > 0.85


def test_two_devices_that_merely_differ_are_averaged_and_a_negative_variance_is_not(normalising):
    layout, notes = normalising.layout("default"), []
    run = RunContext(Settings(), layout, 3, {}, lambda *note: notes.append(note))
    statistics = RunningStatistics(run, normalising.manifest, normalising.initial_weights(), [])

    def vetted(*moves):
        vectors = [np.float32([0] * (layout.k - 24) + [mean] * 12 + [variance] * 12) for mean, variance in moves]
        return statistics.vet({str(n): Contribution(99, 1, 1, 5, b) for n, b in enumerate(vectors)})

    assert vetted((-0.3, -0.2), (0.4, 1.0)).kept is None and not notes
    assert vetted((0.1, 0.1), (0.1, -2)).kept.sum(axis=1).tolist() == [24, 12]
    assert notes == [("1", "statistics ignored", "12 of 24 are far from the others', first 0.running_var[0]")]
