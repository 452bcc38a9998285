"""Whole runs of the methods and their variants."""

from dataclasses import replace

import numpy as np
import pytest

from edgemapo.aggregator.serve import serve
from edgemapo.core.method import codec
from edgemapo.core.method.codec import Coding
from edgemapo.core.protocol.messages import Invitation, Phase, Training, Update
from edgemapo.edge_client.data.table import Dataset
from edgemapo.edge_client.trainer import Trainer
from edgemapo.simulation.simulator import simulate
from support.conversation import Conversation, digests
from support.task import NAMES, blobs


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
    trainer, table = Trainer(bundle, "default", bundle.initial_weights()), blobs()
    layout, data = trainer.layout, Dataset(table.x, table.y, np.arange(16), np.arange(0))

    def train(steps, **options):
        return trainer.train(data, Training(1, steps, 0.1, Coding(), **options), 0, 0, "ann").b

    one, guide = train(1), np.linspace(-1, 1, layout.k, dtype=np.float32)
    guided = train(1, alpha=0.25, guide=codec.encode(guide, layout, Coding()))
    assert guided == pytest.approx(0.75 * one + 0.25 * guide, abs=1e-6)
    pull = 0.1 * 2.0 * layout.repeat([part.block.s * part.block.scale for part in layout.parts]) * one
    assert train(2, proximal=2.0) == pytest.approx(train(2) - pull, abs=1e-6)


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
