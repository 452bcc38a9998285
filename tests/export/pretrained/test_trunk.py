import shutil

import numpy as np
import onnx.reference
import pytest
import safetensors.torch
import torch
from PIL import Image
from torch import nn

import edgemapo
from edgemapo.edge_client.data.cache import Cache
from edgemapo.edge_client.data.media import images
from edgemapo.edge_client.data.media.augmenting import augment
from edgemapo.edge_client.predict import Predictor
from edgemapo.edge_client.trunk import features
from edgemapo.edge_client.trunk.running import Trunk
from support.conversation import Conversation, digests
from support.pretrained import frozen_model
from support.task import NAMES, blobs


@pytest.fixture
def trunk_rows(monkeypatch):
    seen, call = [], Trunk.__call__
    monkeypatch.setattr(Trunk, "__call__", lambda self, x: seen.extend(row.tobytes() for row in x) or call(self, x))
    return seen


def output_error(bundle, module, x):
    with torch.no_grad():
        expected = module.eval()(torch.from_numpy(x)).numpy()
    return np.abs(Predictor(bundle, bundle.initial_weights(), 0)(x) - expected).max() / np.abs(expected).max()


def test_only_the_head_is_shared_and_the_trunk_is_int8(frozen):
    assert [tensor.name for tensor in frozen.manifest.tensors] == ["2.weight", "2.bias"]
    assert frozen.manifest.features == 24 and frozen.manifest.weight_count == 75
    assert frozen.manifest.parameters == sum(each.numel() for each in frozen_model().parameters())
    assert sum(tensor.int8 for tensor in frozen.manifest.frozen) == 3
    assert frozen.path.stat().st_size < 2 * frozen.manifest.parameters
    assert 1e-5 < output_error(frozen, frozen_model(), blobs().x[:20]) < 0.02


def test_a_trunk_stays_exact_if_asked_or_if_int8_would_harm_it(tmp_path):
    touchy = frozen_model()
    touchy[0][1].bias += 300  # which leaves no bits for how rows differ
    for module, int8 in ((frozen_model(), False), (touchy, True)):
        bundle = edgemapo.export_model(module, tmp_path / "b", data=blobs(), sweep=[], int8=int8)
        assert bundle.manifest.features and not any(tensor.int8 for tensor in bundle.manifest.frozen)
        assert output_error(bundle, module, blobs().x[:20]) < 1e-4


class Branching(nn.Module):
    """Two values and a mask leave the trunk, and one frozen layer is used both in it and above it."""

    def __init__(self):
        super().__init__()
        self.tokens, self.mixer = nn.Embedding(200, 96), nn.Linear(96, 96)
        self.requires_grad_(False)
        self.adapter, self.head = nn.Linear(96, 96), nn.Linear(96, 3)

    def forward(self, x):
        first = self.tokens(x)
        hidden = self.mixer(self.adapter(self.mixer(first).tanh()) + first)
        return self.head(hidden.masked_fill((x == 0)[..., None], 0).mean(1))


def test_a_trunk_may_give_several_values_and_share_a_layer(tmp_path):
    torch.manual_seed(0)
    module, x = Branching(), np.random.default_rng(0).integers(200, size=(64, 12))
    bundle = edgemapo.export_model(module, tmp_path / "b", data=edgemapo.Table(x, x[:, 0] % 3), sweep=[], batch_rows=8)
    kept = {tensor.name: (tensor.in_trunk, tensor.is_input, tensor.int8) for tensor in bundle.manifest.frozen}
    assert bundle.manifest.features == 12 * (2 * 96 + 1) and output_error(bundle, module, x) < 0.02
    assert (kept["tokens.weight"], kept["mixer.weight"]) == ((True, False, True), (True, True, False))


def test_frozen_layers_that_mix_rows_are_not_cached(tmp_path, caplog):
    module = frozen_model()
    module[0][1].register_forward_hook(lambda _layer, _given, output: output - output.mean(0, keepdim=True) / 2)
    bundle = edgemapo.export_model(module, tmp_path / "b", data=blobs(), sweep=[])
    assert not bundle.manifest.features and "every step" in caplog.text


def test_each_row_goes_through_the_trunk_once_even_after_a_restart(frozen, trunk_rows, tmp_path):
    with Conversation(tmp_path, frozen, rounds=6, evaluate_every=2) as talk:
        talk.run(to_round=3)
        for name in NAMES:
            talk.start_device(name)
        result = talk.run()
    assert len(trunk_rows) == len(set(trunk_rows)) == 600
    assert digests(result) == {edgemapo.simulate(frozen.path, blobs(), tmp_path / "sim", rounds=6)["model_digest"]}
    assert (edgemapo.current_model(tmp_path / "ann").labels(blobs().x) == blobs().y.astype(str)).mean() > 0.85


@pytest.mark.parametrize("harm", ["zeroed", "removed"])
def test_a_damaged_cache_changes_nothing(harm, frozen, tmp_path):
    with Conversation(tmp_path, frozen, rounds=4) as talk:
        talk.run(to_round=2)
        largest = max((tmp_path / "ann/rows-cache").glob("features-*"), key=lambda path: path.stat().st_size)
        largest.write_bytes(bytes(largest.stat().st_size)) if harm == "zeroed" else shutil.rmtree(largest.parent)
        result = talk.run()
    assert digests(result) == {edgemapo.simulate(frozen.path, blobs(), tmp_path / "sim", rounds=4)["model_digest"]}


def test_the_cache_keeps_its_bound_and_makes_way_for_another_trunk(tmp_path, monkeypatch):
    monkeypatch.setattr(features, "MOST_BYTES", 400)
    store = features.FeatureStore(Cache(tmp_path), "one", 10)
    for key in range(25):
        store.put(key, np.full(10, key, np.float32))
    assert store.get(9)[0] == 9 and store.get(10) is None
    assert max(path.stat().st_size for path in tmp_path.iterdir()) == 400
    assert features.FeatureStore(Cache(tmp_path), "one", 10).get(9) is None
    features.FeatureStore(Cache(tmp_path), "other", 10)
    assert not list(tmp_path.iterdir())


def test_photos_are_decoded_once_for_each_view(tmp_path, trunk_rows, monkeypatch):
    random = np.random.default_rng(0)
    for number in range(60):
        (place := tmp_path / "photos" / ("dark", "light")[number % 2]).mkdir(parents=True, exist_ok=True)
        pixels = random.integers(128, size=(16, 16, 3), dtype=np.uint8) + 100 * (number % 2)
        Image.fromarray(pixels).save(place / f"{number}.png")
    trunk = nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    module = nn.Sequential(trunk.requires_grad_(False), nn.Linear(32, 2))
    bundle = edgemapo.export_model(module, tmp_path / "b", data=tmp_path / "photos", sweep=[], augment=True)
    decoded, read = [], images.read_image
    monkeypatch.setattr(images, "read_image", lambda *given: decoded.append(given) or read(*given))
    result = edgemapo.simulate(bundle.path, tmp_path / "photos", tmp_path / "run", devices=1, rounds=10)
    assert result["accuracy"] == 1 and 3 * 45 < len(trunk_rows) == len(set(trunk_rows)) <= 4 * 60
    assert len(decoded) < len(trunk_rows) + 5


def test_views_are_flips_and_small_shifts():
    image = np.arange(16 * 16, dtype=np.float32).reshape(1, 16, 16)
    augment(views := np.repeat(image[None], 200, axis=0), np.arange(200))
    assert (views[0] == image).all() and (views[1] == image[..., ::-1]).all()
    down, across = np.divmod(views[::2, 0, 8, 8], 16)
    assert set(down) == set(across) == {6, 7, 8, 9, 10}


def test_finished_files_hold_the_trunk_too(frozen, tmp_path):
    edgemapo.simulate(frozen.path, blobs(), tmp_path / "run", rounds=2)
    for name in ("m.safetensors", "m.onnx"):
        edgemapo.finish(tmp_path / "run", tmp_path / name, model=frozen_model())
    module, x = frozen_model(seed=1).eval(), blobs().x[:10]
    module.load_state_dict(safetensors.torch.load_file(tmp_path / "m.safetensors"))
    expected = module(torch.from_numpy(x)).detach().numpy()
    ours = edgemapo.trained_model(tmp_path / "run")(x)
    assert onnx.reference.ReferenceEvaluator(str(tmp_path / "m.onnx")).run(None, {"x": x})[0] == pytest.approx(
        ours, abs=0.01
    )
    assert ours == pytest.approx(expected, abs=0.05 * float(abs(expected).max()))
