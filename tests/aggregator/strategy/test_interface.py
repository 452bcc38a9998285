"""Users' own strategies."""

import json
import re
import runpy
from dataclasses import replace

import numpy as np
import pytest

import edgemapo
from edgemapo.core.method import codec
from edgemapo.core.protocol.messages import Invitation, Phase
from support.conversation import Conversation, digests
from support.paths import ROOT
from support.processes import run
from support.task import NAMES, blobs


@pytest.fixture
def example(tmp_path):
    """The one in the docs."""
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/guides/strategies.md").read_text(), re.DOTALL)
    (path := tmp_path / "agreeing.py").write_text(code)
    return path


class Momentum(edgemapo.Strategy):
    def aggregate(self, updates, round):
        mean = np.mean([update.b for update in updates.values()], axis=0, dtype=float)
        velocity = 0.5 * np.array(self.run.state.get("velocity", 0.0)) + mean
        self.run.state["velocity"] = velocity.tolist()
        return edgemapo.Mix(velocity)


@pytest.mark.slow
def test_the_example_from_a_file_an_object_and_over_mqtt(example, bundle, data_file, mosquitto, processes, tmp_path):
    options = ["--out", tmp_path / "file", "--rounds=20", f"--strategy={example}:Agreeing", "--json"]
    from_file = json.loads(run("simulate", bundle.path, "--data", data_file, *options).stdout)
    for name in NAMES:
        processes.client(mosquitto.url, name, data_file)
    strategy = runpy.run_path(str(example))["Agreeing"]()
    served = edgemapo.serve(
        bundle.path, tmp_path / "served", broker=mosquitto.url, rounds=20, min_devices=4, strategy=strategy
    )
    assert digests(served) == {from_file["model_digest"]} and served["accuracy"] > 0.8


def test_the_example_leaves_out_a_device_that_pulls_the_other_way(example, bundle, tmp_path):
    def alter_update(name, update):
        layout = bundle.layout("default")
        reversed_b = codec.encode(-codec.decode(update.vectors["b"], layout) / 4, layout, codec.Coding())
        return replace(update, vectors={"b": reversed_b}) if name == "bo" else update

    result = edgemapo.simulate(
        bundle.path, blobs(), tmp_path / "run", rounds=5, strategy=f"{example}:Agreeing", alter_update=alter_update
    )
    assert result["events"]["left out"] >= 3 and result["devices"]["bo"]["mean_weight"] < 0.1


def test_its_result_is_what_the_model_takes(bundle, tmp_path):
    class Ones(edgemapo.Strategy):
        def aggregate(self, updates, round):
            assert list(updates) == sorted(NAMES)
            return edgemapo.Mix([1.0] * self.run.layout.k)

    with Conversation(tmp_path, bundle, preset="fedavg", rounds=2, strategy=Ones()) as talk:
        talk.run()
    assert talk.aggregator.history.weights == pytest.approx(bundle.initial_weights() + 2, abs=1e-6)


def test_it_says_what_to_ask(bundle, tmp_path):
    class Asking(edgemapo.WeightedMean):
        def probe(self, training, round):
            return replace(training, steps=2) if round else None

        def configure(self, training, probes, round):
            return replace(training, steps=1 + sum(each.steps for each in probes.values()))

    with Conversation(tmp_path, bundle, rounds=2, strategy=Asking()) as talk:
        talk.run()
    asked = [(each.stamp.phase, each.training.steps) for each in talk.sent("ann", Invitation) if each.training]
    assert asked == [(Phase.TRAIN, 1), (Phase.PROBE, 2), (Phase.TRAIN, 9)]


def test_its_state_survives_a_restart(bundle, tmp_path):
    results = []
    for restart in (False, True):
        with Conversation(tmp_path / str(restart), bundle, preset="fedavg", strategy=Momentum()) as talk:
            talk.run(to_round=3)
            if restart:
                talk.settings["strategy"] = Momentum()
                talk.start_aggregator()
            results.append(talk.run())
    assert results[0]["model_digest"] == results[1]["model_digest"] and results[1]["rounds"] == 6


def test_a_run_that_was_given_an_object_asks_for_it_again(bundle, tmp_path):
    edgemapo.simulate(bundle.path, blobs(), tmp_path, rounds=1, strategy=Momentum())
    with pytest.raises(edgemapo.UserError, match="Momentum, which was given from Python"):
        edgemapo.simulate(bundle.path, blobs(), tmp_path, rounds=2)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("pass", "give it an `aggregate` method"),
        ("def aggregate(self, updates, round): return updates['ann'].b", r"must return edgemapo.Mix\(b\)"),
        ("def aggregate(self, updates, round): return Mix(updates['ann'].b[1:])", "the updates' shape"),
        ("def aggregate(self, u, round): self.run.state['b'] = u['ann'].b; return Mix(u['ann'].b)", "tolist"),
        ("aggregate = None\n    def __init__(self, size): pass", "needs arguments"),
    ],
)
def test_a_mistake_is_named(body, message, bundle, tmp_path):
    (path := tmp_path / "mine.py").write_text(f"from edgemapo import Mix, Strategy\nclass Mine(Strategy):\n    {body}")
    with pytest.raises(edgemapo.UserError, match=message):
        edgemapo.simulate(bundle.path, blobs(), tmp_path / "run", rounds=1, strategy=f"{path}:Mine")


def test_the_rounds_know_no_method():
    for path in (ROOT / "aggregator/rounds").glob("*.py"):
        assert not re.search(r"(?i)fedeba|alignment|entropy|theta|alpha", path.read_text()), path
