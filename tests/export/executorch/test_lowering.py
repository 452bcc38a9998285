"""Programs against PyTorch, on outputs and on every gradient."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.func import functional_call
from torch.fx.experimental.proxy_tensor import make_fx

from edgemapo.edge_client.engine.loading import open_graph
from edgemapo.export.executorch.graph import to_executorch
from edgemapo.export.onnx.graph import UnknownOperatorError
from edgemapo.export.tracing.decompositions import decompositions

WHOLE = ("convolution_backward", "max_pool2d_with_indices")
IMAGES = (3, 4, 9, 8)


def assert_alike(function, *inputs):
    table = {op: rule for op, rule in decompositions().items() if not op.__name__.startswith(WHOLE)}
    graph = open_graph(to_executorch(make_fx(function, table)(list(inputs))), "executorch")
    for given in (inputs, [each.flip(0) for each in inputs]):  # other values, at other addresses
        arrays = [each.numpy().copy() for each in given]
        for actual, expected in zip(graph(arrays), function(list(given)), strict=True):
            np.testing.assert_allclose(
                actual, expected.detach().numpy(), atol=1e-4 * max(1, expected.abs().max().item()), strict=True
            )
        assert all(np.array_equal(array, each) for array, each in zip(arrays, given, strict=True))


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Sequential(nn.Linear(50, 60), nn.ReLU(), nn.Linear(60, 2)), (3, 50)),
        (nn.Linear(3000, 200), (2, 3000)),
        (nn.Conv2d(2, 3, 3), (4, 2, 50, 50)),
        (nn.Conv2d(4, 6, 3, padding=1), IMAGES),
        (nn.Conv2d(4, 40, (2, 3), stride=(2, 3), bias=False), IMAGES),
        (nn.Conv2d(4, 6, 3, stride=2, padding=(3, 0), dilation=2, groups=2), IMAGES),
        (nn.Conv2d(4, 4, 7, padding=3, groups=4), IMAGES),
        (nn.Conv2d(4, 8, 1, stride=2), IMAGES),
        (nn.Conv2d(4, 1, 3), (1, 4, 3, 3)),
        (nn.ConvTranspose2d(4, 6, 3, stride=2, padding=1, output_padding=1, groups=2), IMAGES),
        (nn.Conv1d(4, 6, 5, stride=2, padding=2), (3, 4, 17)),
        (nn.Sequential(nn.ReLU(), nn.MaxPool2d(2)), IMAGES),
        (nn.Sequential(nn.Hardtanh(-0.3, 0.3), nn.MaxPool2d(3, 2, 1, ceil_mode=True)), IMAGES),
        (nn.MaxPool2d(2, 1, dilation=2), IMAGES),
        (nn.MaxPool1d(3), (3, 4, 17)),
        (nn.Sequential(nn.Conv2d(4, 4, 3), nn.Tanh(), nn.AdaptiveAvgPool2d(1)), IMAGES),
        (nn.Sequential(nn.LayerNorm(8), nn.GELU(), nn.Softmax(-1)), IMAGES),
    ],
    ids=lambda each: "".join(str(each).split())[:50],
)
def test_layers_match_autograd(layer, shape):
    torch.manual_seed(0)
    names = [name for name, _ in layer.named_parameters()]

    def step(inputs):
        x, *weights = leaves = [each.detach().requires_grad_() for each in inputs]
        output = functional_call(layer, dict(zip(names, weights, strict=True)), (x,))
        loss = output.sin().sum()
        return loss, output, *torch.autograd.grad(loss, leaves)

    assert_alike(step, torch.randn(shape), *(torch.randn_like(each) / 4 for each in layer.parameters()))


def test_ties_give_the_gradient_to_the_first():
    def step(inputs):
        x = inputs[0].detach().requires_grad_()
        return torch.autograd.grad(nn.functional.max_pool2d(x, 3, 2, 1).sum(), x)

    assert_alike(step, torch.randint(2, IMAGES).float())


def test_outputs_may_be_inputs_constants_or_repeats():
    def step(inputs):
        x, y = inputs
        doubled = x[1::2] * 2
        return x, x.flatten(), torch.ones(2), doubled, doubled, x[y], y[:2] + 1, x.sum((0, 2))

    assert_alike(step, torch.randn(5, 4, 3), torch.tensor([4, 0, 2]))


def test_a_repeating_constant_is_stored_once():
    def step(inputs):
        mask = torch.ones(40, 40).tril().repeat(50, 1, 1)
        return inputs[0] * mask, torch.where(mask > 0, inputs[0], 2)

    assert_alike(step, x := torch.randn(50, 40, 40))
    assert len(to_executorch(make_fx(step)([x]))) < x.numel()


def test_an_operator_without_a_kernel_is_named():
    with pytest.raises(UnknownOperatorError, match="lgamma"):
        to_executorch(make_fx(lambda x: [x.lgamma()])(torch.ones(3)))
