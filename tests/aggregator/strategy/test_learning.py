"""Whole runs of the methods and their variants."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from edgemapo import trained_model
from edgemapo.aggregator.serve import serve
from edgemapo.core.method import codec, replay
from edgemapo.core.method.codec import Coding
from edgemapo.core.protocol.messages import Invitation, Phase, Training, Update
from edgemapo.edge_client.data.table import Dataset
from edgemapo.edge_client.trainer import Trainer
from edgemapo.export.exporter import export
from edgemapo.simulation.simulator import simulate
from support.conversation import Conversation, digests
from support.task import NAMES, blobs, tiny_model


@pytest.mark.parametrize("settings", [{"preset": "fedeba", "theta_degrees": 5.0}, {"alignment": "prac"}])
def test_fedeba_over_mqtt_agrees_with_the_simulator(settings, mosquitto, bundle, data_file, processes, tmp_path):
    for name in NAMES:
        processes.client(mosquitto.url, name, data_file)
    real = serve(bundle.path, tmp_path / "real", broker=mosquitto.url, rounds=30, min_devices=4, **settings)
    assert digests(real) == {simulate(bundle.path, data_file, tmp_path / "sim", rounds=30, **settings)["model_digest"]}
    assert real["accuracy"] > 0.8


@pytest.mark.parametrize(("theta", "guided"), [(0.0, True), (90.0, False)])
def test_the_fair_angle_decides_whether_devices_are_guided(theta, guided, bundle, tmp_path):
    with Conversation(tmp_path, bundle, preset="fedeba", theta_degrees=theta, rounds=1) as talk:
        talk.run()
    probe, train = (each for each in talk.sent("ann", Invitation) if each.training)
    assert (probe.stamp.phase, probe.training.steps) == (Phase.PROBE, 1) and bool(train.training.guide) == guided


def test_local_steps_follow_the_guide_and_the_proximal_term(bundle):
    trainer, table = Trainer(bundle, "segments", bundle.initial_weights()), blobs()
    layout, data = trainer.layout, Dataset(table.x, table.y, np.arange(16), np.arange(0))

    def train(steps, **options):
        return trainer.train(data, Training(1, steps, 0.1, Coding(), **options), 0, 0, "ann").b

    one, guide = train(1), np.linspace(-1, 1, layout.k, dtype=np.float32)
    guided = train(1, alpha=0.25, guide=codec.encode(guide, layout, Coding()))
    assert guided == pytest.approx(0.75 * one + 0.25 * guide, abs=1e-6)
    pull = 0.1 * 2.0 * layout.repeat([part.block.s * part.block.scale for part in layout.parts]) * one
    assert train(2, proximal=2.0) == pytest.approx(train(2) - pull, abs=1e-6)


def test_momentum_and_weight_decay_are_pytorchs(bundle):
    module, table, weights = tiny_model(), blobs(), bundle.initial_weights()
    vector_to_parameters(torch.tensor(weights), module.parameters())
    optimiser = torch.optim.SGD(module.parameters(), lr=0.1, momentum=0.8, weight_decay=0.05)
    for _ in range(3):
        optimiser.zero_grad()
        cross_entropy(module(torch.from_numpy(table.x[:16])), torch.from_numpy(table.y[:16])).backward()
        optimiser.step()
    data, training = Dataset(table.x, table.y, np.arange(16), np.arange(0)), Training(1, 3, 0.1, Coding())
    trained = Trainer(bundle, "fedavg", weights).train(
        data, replace(training, momentum=0.8, weight_decay=0.05), 0, 0, "a"
    )
    assert weights + trained.b == pytest.approx(parameters_to_vector(module.parameters()).detach().numpy(), abs=1e-5)


@pytest.mark.parametrize("name", ["default", "segments", "paper"])
def test_weight_decay_pulls_along_the_gradient_of_the_weights_square(name, bundle):
    layout, weights = bundle.layout(name), bundle.initial_weights()
    b, moved = np.random.default_rng(0).normal(size=layout.k).astype(np.float32), np.zeros_like(weights)
    replay.replay(moved, layout, 0, [replay.Entry(1, codec.encode(b, layout, Coding()))])
    assert layout.project(weights, layout.expand(0, 1)) @ b == pytest.approx(weights @ moved, abs=1e-3)


def test_the_run_passes_momentum_and_weight_decay_on(bundle, tmp_path):
    with Conversation(tmp_path, bundle, rounds=1, momentum=0.5, weight_decay=0.25) as talk:
        talk.run()
    (training,) = (each.training for each in talk.sent("ann", Invitation) if each.training)
    assert (training.momentum, training.weight_decay) == (0.5, 0.25)


def test_an_unbalanced_fleet_is_not_adjusted_towards_its_rare_class(tmp_path):
    """The inputs say nothing, so the best model gives every row the common class."""
    table = replace(blobs(), y=(np.random.default_rng(1).random(600) < 0.2).astype(int))
    bundle = export(torch.nn.Linear(12, 2), tmp_path / "b", data=table, sweep=[])
    simulate(bundle.path, table, tmp_path / "run", rounds=30, logit_adjustment=1.0)
    assert (trained_model(tmp_path / "run")(table.x).argmax(axis=1) == 0).mean() > 0.95


def test_logit_adjustment_spares_an_absent_class(bundle):
    trainer, table = Trainer(bundle, "fedavg", bundle.initial_weights()), blobs()
    data = Dataset(table.x, table.y, np.flatnonzero(table.y < 2), np.arange(0))
    plain, adjusted = (
        trainer.train(data, Training(1, 3, 0.1, Coding(), logit_adjustment=t), 0, 0, "a").b for t in (0, 1)
    )
    assert plain[-1] < 20 * adjusted[-1] < 0  # the third class's bias


def test_a_reckless_pace_is_rolled_back_until_it_works(bundle, tmp_path):
    with Conversation(tmp_path, bundle, pace=100.0, rounds=150) as talk:
        result = talk.run()
    assert result["events"]["rolled back"] >= 2 and result["accuracy"] > 0.75
    assert digests(result) == {result["model_digest"]}


def test_a_rollback_restores_the_healthy_model_and_survives_a_restart(bundle, tmp_path):
    def tamper(name, upward, message):
        spoil = isinstance(message, Update) and 20 <= message.stamp.round <= 21
        return [replace(message, loss_before=1e3) if spoil else message]

    with Conversation(tmp_path, bundle, rounds=30) as talk:
        talk.tamper = tamper
        talk.run(to_round=21)
        past = [record.digest for record in talk.aggregator.store.rounds.records()]
        talk.start_aggregator()
        result = talk.run()
    assert past[20] in past[10:20] and digests(result) == {result["model_digest"]}
