"""Single-sigmoid and multi-label tasks."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy, binary_cross_entropy_with_logits, mse_loss

import edgemapo
from edgemapo.aggregator.reporting.chance import _of_classes
from edgemapo.aggregator.reporting.wording import summary
from edgemapo.core.errors import UserError
from edgemapo.core.protocol.messages import ClassCounts
from edgemapo.core.rows import Binary, Rows
from edgemapo.edge_client.data.table import Table, prepare
from edgemapo.export.sample.rows import describe
from edgemapo.export.tracing.losses import row_losses

X = np.random.default_rng(0).normal(size=(600, 6)).astype(np.float32)
Y = (X[:, :3] + X[:, 3:] > [0, 1, 2]).astype(np.int64)
IS_TEST = np.arange(600) % 3 == 0


def model(outputs, *last):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, outputs), *last)


def test_the_loss_and_its_gradient_are_pytorchs():
    logits, y = torch.tensor([[0.0, -200, 3], [200, 0, -1]], requires_grad=True), torch.tensor([[1.0, 1, 0], [0, 0, 1]])
    ours = row_losses(logits, y, Rows((6,), target_shape=(3,), binary=Binary()), None).mean()
    theirs = binary_cross_entropy_with_logits(logits, y)
    torch.testing.assert_close(
        [ours, *torch.autograd.grad(ours, logits)], [theirs, *torch.autograd.grad(theirs, logits)]
    )
    rows, chances = Rows((6,), target_shape=(3,), binary=Binary(probabilities=True)), logits.clamp(-4, 4).sigmoid()
    torch.testing.assert_close(row_losses(chances, y, rows, None).mean(), binary_cross_entropy(chances, y))


@pytest.mark.parametrize(
    ("last", "loss", "probabilities"),
    [
        ((), None, False),
        ((nn.Sigmoid(), nn.Flatten(0)), None, True),
        ((), binary_cross_entropy_with_logits, False),
        ((nn.Sigmoid(),), binary_cross_entropy, True),
        ((), mse_loss, True),
    ],
)
def test_it_tells_logits_from_probabilities(last, loss, probabilities):
    rows, _ = describe(model(1, *last), Table(X, Y[:, 0]), None, loss=loss)
    assert rows.binary == Binary(probabilities=probabilities, own_loss=bool(loss)) and not rows.target_mean


@pytest.mark.parametrize("kind", [nn.BCELoss, nn.BCEWithLogitsLoss])
@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_pytorchs_binary_losses_keep_their_values(kind, reduction):
    loss, output = kind(torch.tensor([1.0, 2, 3]), reduction=reduction), torch.tensor(X[:9, :3]).sigmoid()
    y = torch.tensor(Y[:9], dtype=torch.float32)
    torch.testing.assert_close(row_losses(output, y, Rows((6,)), loss), loss(output, y))


def test_a_loss_that_adds_a_second_sigmoid_is_pointed_out(caplog):
    describe(model(3, nn.Sigmoid()), Table(X, Y), None, loss=binary_cross_entropy_with_logits)
    assert "seems to apply another" in caplog.text


def test_regression_is_still_to_be_had_and_other_labels_are_refused():
    rows, _ = describe(model(3), Table(X, Y), None, task="regression")
    assert rows.target_mean and not rows.binary
    with pytest.raises(UserError, match="other than 0 and 1"):
        prepare(Table(X, 2 * Y), describe(model(3), Table(X, Y), None)[0])
    with pytest.raises(UserError, match="two classes, and there are 3"):
        describe(model(1), Table(X, np.array(["a", "b", "c"] * 200)), None)
    with pytest.raises(UserError, match="one-hot"):
        describe(model(3), Table(X, np.eye(3)[np.arange(600) % 3]), None)


def test_rare_labels_that_are_never_predicted_are_no_better_than_chance():
    counts = [ClassCounts(label, *each) for label, each in enumerate([(90, 100, 90), (10, 0, 0)] * 3)]
    assert _of_classes(counts, labels=3) == "it gives all 100 held-out rows the same labels"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("last", "loss"),
    [((), None), ((nn.Sigmoid(),), None), ((), nn.BCEWithLogitsLoss()), ((nn.Sigmoid(),), nn.BCELoss())],
)
def test_multi_label_scores_are_those_of_the_predictions(tmp_path, last, loss):
    table = Table(X, Y, IS_TEST)
    edgemapo.export_model(model(3, *last), tmp_path / "bundle", data=table, loss=loss)
    result = edgemapo.simulate(tmp_path / "bundle", table, tmp_path / "run", devices=3, rounds=15)
    found, y = edgemapo.trained_model(tmp_path / "run").labels(X[IS_TEST]), Y[IS_TEST]
    assert result["accuracy"] == pytest.approx((found == y).mean()) and not result["no_better_than_chance"]
    assert result["macro_f1"] == pytest.approx((2 * (found & y).sum(0) / (found + y).sum(0)).mean())
    assert result["f1"] == pytest.approx(2 * (found & y).sum() / (found + y).sum()) and result["f1"] > 0.85
    assert "F1" in summary(result)


@pytest.mark.slow
def test_many_rare_labels_are_learnt(tmp_path):
    table = Table(X, X @ np.random.default_rng(1).normal(size=(6, 40)) > 3.5)
    edgemapo.export_model(model(40), tmp_path / "bundle", data=table)
    assert edgemapo.simulate(tmp_path / "bundle", table, tmp_path / "run", devices=3, rounds=20)["f1"] > 0.3


@pytest.mark.slow
def test_one_output_learns_two_names_from_csv(tmp_path):
    names, data = np.array(["calm", "storm"])[Y[:, 1]], tmp_path / "rows.csv"
    np.savetxt(data, np.column_stack([X, names]), "%s", ",", header="a,b,c,d,e,f,label", comments="")
    edgemapo.export_model(model(1), tmp_path / "bundle", data=data)
    result = edgemapo.simulate(tmp_path / "bundle", data, tmp_path / "run", devices=3, rounds=15, split="dirichlet")
    assert result["f1"] > 0.8 and (edgemapo.trained_model(tmp_path / "run").labels(X) == names).mean() > 0.9


def test_several_label_columns_make_a_multi_label_task(tmp_path):
    np.savetxt(data := tmp_path / "rows.csv", np.hstack([X, Y]), "%g", ",", header="a,b,c,d,e,f,p,q,r", comments="")
    rows, found = describe(model(3), data, None, label=["r", "p", "q"])
    assert rows.binary_labels == 3
    np.testing.assert_array_equal(found.y[np.arange(600)], Y[:, [2, 0, 1]])
