"""What export says of a model that it cannot take."""

import inspect

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from edgemapo.core.errors import UserError
from edgemapo.export.exporter import export
from support.task import blobs


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Branching(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


def around(layer):
    return nn.Sequential(nn.Linear(12, 5), nn.Sequential(nn.ReLU(), layer), nn.Linear(5, 3))


def refused(module, folder, **options):
    with pytest.raises(UserError) as caught:
        export(module, folder / "b", data=blobs(), sweep=[], **options)
    assert not list(folder.iterdir())
    return str(caught.value)


@pytest.mark.parametrize(
    ("function", "cause"),
    [(lambda x: (x + 1).lgamma(), "gamma"), (lambda x: x + torch.randn_like(x), "random numbers")],
)
def test_what_cannot_be_lowered_is_refused_by_name(function, cause, tmp_path):
    message = refused(around(Applying(function)), tmp_path)
    assert "layer 1.1 (Applying)" in message and cause in message and "docs/guides/models.md" in message


def test_a_branch_is_refused_with_its_line_and_what_to_write(tmp_path):
    message = refused(around(Branching()), tmp_path)
    line = inspect.getsourcelines(Branching.forward)[1] + 1
    assert f"layer 1.1 (Branching): {__file__}, line {line} (`return x if x.sum() > 0 else -x`)" in message
    assert "torch.where" in message and "beforehand" not in message


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x / x.max().item(), "reads a tensor's value"),
        (lambda x: x / max(x.sum(0).tolist()), "reads a tensor's value"),
        (lambda x: x / float(x.detach().numpy().max()), "reads a tensor's value"),
        (lambda x: x - x[x > 0].mean(), "shape depends on values"),
        (lambda x: x / len(x.nonzero()), "shape depends on values"),
    ],
)
def test_each_way_of_depending_on_values_is_found(function, cause, tmp_path):
    message = refused(around(Applying(function)), tmp_path)
    assert f"line {function.__code__.co_firstlineno} " in message and cause in message


def test_a_branch_in_the_loss_is_found(tmp_path):
    def loss(output, y):
        losses = F.cross_entropy(output, y, reduction="none")
        return losses if losses.max() < 100 else losses.sqrt()

    assert "`return losses if losses.max() < 100" in refused(around(nn.Tanh()), tmp_path, loss=loss)


def test_the_advice_works_and_checks_of_arguments_are_no_branches(tmp_path):
    def advised(x):
        if not torch.compiler.is_compiling():
            assert x.isfinite().all()
        torch._check_tensor_all(x >= 0)
        return torch.where(x.sum(1, keepdim=True) > 1, x, -x)

    def loss(output, y):
        return (output - F.one_hot(y, 3)).square()

    assert export(around(Applying(advised)), tmp_path / "b", data=blobs(), sweep=[], loss=loss).path.exists()


def test_a_layer_that_fails_only_when_alone_is_not_blamed(tmp_path):
    module = nn.Sequential(
        nn.Linear(12, 3), Applying(lambda x: {"x": x}), Applying(lambda named: named["x"].exp().lgamma())
    )
    message = refused(module, tmp_path)
    assert "the forward method of Sequential" in message and "gamma" in message


@pytest.mark.slow
def test_what_only_executorch_lacks_is_sent_to_onnx_runtime(tmp_path, monkeypatch):
    monkeypatch.setattr("edgemapo.export.executorch.graph._out_variant", lambda target: None)  # it has no kernels
    message = refused(around(nn.Identity()), tmp_path, engines=["executorch"])
    assert "for ExecuTorch, which lacks the operator" in message and "Use ONNX Runtime" in message
