"""Damaged and hostile input to the parsers that we wrote."""

import random
import shutil
import tracemalloc
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from onnx import TensorProto, helper

from edgemapo.core.bundle import Bundle
from edgemapo.core.errors import PeerError, UserError
from edgemapo.core.method import codec
from edgemapo.core.protocol import messages
from edgemapo.core.protocol.transfer import Channel
from edgemapo.edge_client.engine.onnx import OnnxGraph
from support.conversation import Conversation


def mutated(content, dice):
    changed = bytearray(content)
    for _ in range(dice.randint(1, 4)):
        at = dice.randrange(len(changed) + 1)
        changed[at : at + dice.choice([0, 1, 1, 1, 8])] = dice.randbytes(dice.choice([0, 1, 1, 1, 8]))
    return bytes(changed)


def test_mutated_messages_never_stop_the_aggregator(bundle, tmp_path):
    dice = random.Random(0)

    def tamper(name, upward, message):
        noisy = upward and name == "bo" and talk.aggregator.history.round < 15
        return [*(mutated(messages.encode(message), dice) for _ in range(20 * noisy)), message]

    with Conversation(tmp_path, bundle, rounds=20, deadline_s=5) as talk:
        talk.tamper = tamper
        result = talk.run()
    assert result["rounds"] == 20 and result["events"]["refused malformed"] > 50
    assert result["devices"]["ann"]["model_digest"] == result["model_digest"]


def test_a_mutated_vector_is_refused_or_finite(bundle):
    layout, dice = bundle.layout("default"), random.Random(0)
    b = np.random.default_rng(0).laplace(size=layout.k).astype(np.float32)
    for coding in [codec.Coding(4, 2.0), codec.Coding(3), codec.Coding(keep=0.1)] * 300:
        with suppress(PeerError):
            assert np.isfinite(codec.decode(mutated(codec.encode(b, layout, coding), dice), layout)).all()


def test_a_mutated_bundle_is_refused_or_unchanged(bundle, tmp_path):
    dice, original, refused = random.Random(0), bundle.path.read_bytes(), 0
    for _ in range(500):
        (tmp_path / "b").write_bytes(mutated(original, dice))
        try:
            opened = Bundle(tmp_path / "b")
            assert opened.initial_weights().tobytes() == bundle.initial_weights().tobytes()
            assert opened.graph("onnx", "default") == bundle.graph("onnx", "default")
        except UserError:
            refused += 1
    assert refused > 100


@pytest.mark.parametrize("compression", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
@pytest.mark.parametrize("declared_bytes", [100, 50_000_000])
def test_a_zip_bomb_is_refused_in_little_memory(compression, declared_bytes, tmp_path):
    with zipfile.ZipFile(tmp_path / "b", "w", compression) as archive:
        archive.writestr("manifest.json", bytes(50_000_000))
        archive.getinfo("manifest.json").file_size = declared_bytes
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match="not a whole"):
            Bundle(tmp_path / "b")
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def test_a_bundle_writes_nothing_by_the_names_in_it(bundle, tmp_path):
    (home := tmp_path / "home/deep").mkdir(parents=True)
    with zipfile.ZipFile(shutil.copy(bundle.path, tmp_path / "b"), "a") as archive:
        for name in ("../escaped", "../../escaped", "onnx/../../escaped", str(tmp_path / "escaped")):
            archive.writestr(name, "out")
    with Conversation(home, Bundle(tmp_path / "b"), rounds=1) as talk:
        assert talk.run()["devices"]["ann"]["updates"] == 1
    assert not list(tmp_path.rglob("escaped"))


@pytest.mark.parametrize("payload", [bytes(400_000), messages.encode(messages.Offer("message-1", 1 << 40))], ids=len)
def test_what_is_too_large_is_refused_before_it_is_held(payload):
    with pytest.raises(PeerError) as error:
        Channel(lambda _: None).receive(payload, 0)
    assert error.value.reason == "wrong-size"


@pytest.mark.parametrize("location", ["own.bin", "../{folder.name}/own.bin", "{folder}/own.bin"])
def test_a_graph_cannot_read_a_file(location, tmp_path, monkeypatch):
    (tmp_path / "own.bin").write_bytes(np.float32([7]).tobytes())
    monkeypatch.chdir(tmp_path)
    tensor = TensorProto(name="t", dims=[1], data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value=location.format(folder=tmp_path))
    output = helper.make_tensor_value_info("out", TensorProto.FLOAT, [1])
    graph = helper.make_graph([helper.make_node("Identity", ["t"], ["out"])], "g", [], [output], [tensor])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        OnnxGraph(model.SerializeToString())([])
