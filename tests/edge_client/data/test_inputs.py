"""Models with several inputs, which are arrays named as the parameters of `forward`."""

import numpy as np
import onnxruntime
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import edgemapo
from edgemapo.core.errors import UserError
from edgemapo.edge_client.data.local_rows import LocalRows
from edgemapo.edge_client.data.source import read_table, summary
from edgemapo.export.sample.rows import describe
from edgemapo.flashing.data.selection import select_data


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.kinds, self.head = nn.Embedding(4, 3), nn.Linear(3 + 6, 2)

    def forward(self, x, kind, known=None):
        readings = x.flatten(1) if known is None else torch.where(known, x, 0.0).flatten(1)
        return {"logits": self.head(torch.cat([self.kinds(kind), readings], dim=1))}


def arrays(count=240):
    """The label can be told only from all three inputs."""
    random = np.random.default_rng(0)
    x, kind = random.normal(size=(count, 2, 3)).astype(np.float32), random.integers(4, size=count)
    known = random.random(x.shape) < 0.7
    y = ((x * known).sum(axis=(1, 2)) + 2 * (kind - 1.5) > 0).astype(int)
    return {"kind": kind, "known": known, "x": np.where(known, x, np.float32(50))}, y


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    (inputs, y), path = arrays(), tmp_path_factory.mktemp("inputs") / "rows.npz"
    np.savez(path, labels=y, age=np.arange(len(y)), device=np.resize(["ann", "bo"], len(y)), **inputs)
    return path


@pytest.fixture(scope="module")
def rows(file):
    return describe(Mixed(), file, None)[0]


def test_the_inputs_are_those_of_forward_with_their_types_and_vocabularies(rows):
    found = [(each.name, each.shape, each.dtype, each.tokens) for each in rows.inputs]
    assert found == [("x", (2, 3), "float32", None), ("kind", (), "int64", 4), ("known", (2, 3), "bool", None)]


@pytest.mark.slow
def test_it_learns_and_every_finished_file_agrees_with_the_module(file, tmp_path):
    bundle = edgemapo.export_model(Mixed(), tmp_path / "m.bundle", data=file)
    edgemapo.simulate(bundle.path, file, tmp_path / "run", rounds=40)
    (inputs, y), trained = arrays(), edgemapo.trained_model(tmp_path / "run")
    assert (trained.labels(inputs).astype(int) == y).mean() > 0.9
    assert len(edgemapo.finish(tmp_path / "run", tmp_path / "out", model=Mixed())) == 3
    (module := Mixed()).load_state_dict(load_file(tmp_path / "out/model.safetensors"))
    expected = module(**{name: torch.from_numpy(each) for name, each in inputs.items()})["logits"].detach()
    np.testing.assert_allclose(trained(**inputs), expected, atol=1e-4)
    session = onnxruntime.InferenceSession(tmp_path / "out/model.onnx")
    np.testing.assert_allclose(session.run(None, inputs)[0], expected, atol=1e-4)
    with pytest.raises(UserError, match="an input named kind, which the call lacks"):
        trained(inputs["x"])


def test_a_table_and_a_folder_give_the_same_batches_as_a_file(file, rows, tmp_path):
    inputs, y = arrays()
    for name, values in {"y": y, **inputs}.items():
        np.save(tmp_path / name, values)
    expected = np.concatenate([inputs["x"].reshape(-1, 6), inputs["kind"][:, None], inputs["known"].reshape(-1, 6)], 1)
    for data in (file, tmp_path, edgemapo.Table(inputs, y)):
        LocalRows("ann", data).dataset(rows).screened.fill_inputs(np.arange(len(y)), x := np.empty((len(y), 13), "f"))
        np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kind": None}, "an input named kind, which .* lacks"),
        ({"kind": np.full(240, 4)}, "kind in .* holds 4, and the model's tokens are whole numbers from 0 to 3"),
        ({"known": np.ones((240, 5))}, r"Rows of known in .* have shape \(5,\)"),
        ({"known": np.ones((7, 2, 3))}, "same number of rows"),
        ({"x": np.full((240, 2, 3), np.nan)}, "Row 0 of x in .* holds NaN"),
    ],
)
def test_a_device_names_the_input_at_fault(rows, tmp_path, change, message):
    inputs, y = arrays()
    np.savez(tmp_path / "a.npz", y=y, **{name: each for name, each in (inputs | change).items() if each is not None})
    with pytest.raises(UserError, match=message):
        LocalRows("ann", tmp_path / "a.npz").dataset(rows)


def test_an_input_that_the_sample_lacks_is_named():
    inputs, y = arrays()
    with pytest.raises(UserError, match="needs x, kind, and the data gives nothing for kind"):
        describe(Mixed(), edgemapo.Table(inputs["x"], y), None)


@pytest.mark.parametrize(
    ("wrap", "message"), [(lambda y: {"scores": y}, "a dict of scores"), (lambda y: (y, y), "a tuple of 2 items")]
)
def test_an_output_with_no_logits_is_named(wrap, message):
    (module := nn.Linear(3, 2)).register_forward_hook(lambda _, __, output: wrap(output))
    with pytest.raises(UserError, match=f"returns {message}, which is neither one tensor nor has logits"):
        describe(module, edgemapo.Table(np.zeros((9, 3)), np.zeros(9, int)), None)


def test_a_kit_gets_its_own_rows_of_just_the_inputs(file, rows, tmp_path):
    cut = select_data(file, name="bo", others=["ann"], scratch=tmp_path, form=rows).files["rows.npz"]
    with np.load(cut) as stored:
        assert set(stored) == {"x", "kind", "known", "labels", "device", "held_out_in_whole"}
        np.testing.assert_array_equal(stored["kind"], arrays()[0]["kind"][1::2])
    assert len(read_table(cut, rows).x) == 120


def test_with_no_x_and_no_bundle_every_array_of_rows_is_taken(tmp_path):
    np.savez(path := tmp_path / "a.npz", input_ids=np.ones((9, 4)), attention_mask=np.ones((9, 4)), y=np.ones(9), n=9)
    assert summary(path) == f"9 rows of input_ids, attention_mask in {path}"
