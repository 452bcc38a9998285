"""Forward, loss and backward, traced into one graph of plain operators."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.autograd.graph import saved_tensors_hooks
from torch.func import functionalize

from ...core.rows import Rows
from ..projection.splicing import inputs_of, outputs_of, readers
from .branches import refuse_branches
from .layers import StandIns
from .losses import classes_last, row_losses
from .pure_module import Loss, PureModel
from .recording import trace
from .spectra import InRealNumbers, has_complex_numbers

aten: Any = torch.ops.aten


def forward_graph(model: PureModel, x: Tensor, *, training: bool) -> fx.GraphModule:
    """(each tensor, x, mask, noise) -> (output, each new statistic), with nothing changed in place."""

    def forward(*inputs: Tensor) -> Sequence[Tensor]:
        *values, x, mask, noise = inputs
        output, statistics = model.forward(values, x, noise if training else None, mask=mask)
        return output, *statistics

    inputs = *model.values, x, torch.ones(len(x)), torch.rand(max(1, model.noise_size))
    # Libraries such as transformers take short cuts by a tensor's values unless torch.compiler.is_compiling().
    # No backward pass follows, so autograd need save nothing.
    with torch.compiler._compile_session_context(), saved_tensors_hooks(lambda _: None, lambda nothing: nothing):
        # PyTorch chooses between one product and many by whether the weights want a gradient.
        traced = trace(forward, *model.as_when_trained(model.values), *inputs[-3:], decompose=False)
    refuse_branches(traced, _frozen(model))
    if any(node.target._schema.is_mutable for node in traced.graph.nodes if hasattr(node.target, "_schema")):
        traced = trace(functionalize(traced), *inputs, decompose=False)
        _replace_copies(traced)
    if has_complex_numbers(traced):
        traced = trace(InRealNumbers(traced).run, *inputs, decompose=False)
    traced.graph.eliminate_dead_code()
    _pool_before_relu(traced)
    traced.recompile()
    return traced


def _frozen(model: PureModel) -> list[bool]:
    return [tensor.role == "frozen" for tensor in model.tensors]


def _replace_copies(traced: fx.GraphModule) -> None:
    """An assignment to a slice has become `copy`, which has no derivative."""
    for copy in traced.graph.find_nodes(op="call_function", target=aten.copy.default):
        source, result = copy.all_input_nodes[-1], copy.meta["val"]
        if source.meta["val"].dtype == result.dtype:
            copy.target, copy.args = aten.expand_copy.default, (source, list(result.shape))


def _pool_before_relu(traced: fx.GraphModule) -> None:
    """The result and the gradient are the same, for a quarter of the work."""
    for pool in traced.graph.find_nodes(op="call_function", target=aten.max_pool2d_with_indices.default):
        relu = pool.all_input_nodes[0]
        if relu.target is aten.relu.default and len(relu.users) == len(pool.users) == 1:
            (pooled,) = pool.users
            if pooled.args[1] == 0:
                pool.replace_input_with(relu, relu.all_input_nodes[0])
                pooled.append(relu)
                pooled.replace_all_uses_with(relu)
                relu.args = (pooled,)


def _pruned(traced: fx.GraphModule) -> fx.GraphModule:
    traced.graph.eliminate_dead_code()
    traced.recompile()
    return traced


def _losses(output: Tensor, y: Tensor, rows: Rows, loss: Loss | None, shift: Tensor | None = None) -> Tensor:
    """A user's loss is traced on the same terms as their module."""
    with StandIns(torch.ones(len(y))), torch.compiler._compile_session_context():
        return row_losses(output, y, rows, loss, shift)


def joint_graph(model: PureModel, y: Tensor, rows: Rows, loss: Loss | None) -> fx.GraphModule:
    """(each tensor, x, y, mask, noise, shift, factor) -> (the mean loss, a gradient for each tensor that moves).

    A trained tensor's gradient comes multiplied by `factor`. A statistic has a pseudo-gradient: its value less its
    new value, so that a descent step at a rate of 1 gives the new value.
    """
    forward, roles = forward_graph(model, model.x, training=True), [tensor.role for tensor in model.tensors]

    def step(*inputs: Tensor) -> Sequence[Tensor]:
        *values, x, y, mask, noise, shift, factor = inputs
        output, *statistics = forward(*values, x, mask, noise)
        losses = _losses(output, y, rows, loss, shift)
        mean = (losses * mask).sum() / mask.sum() if losses.dim() else losses
        trained = values[: roles.count("trained")]
        of_statistics = [old - new.detach() for old, new in zip(values[len(trained) :], statistics, strict=False)]
        return mean, *torch.autograd.grad(mean, trained, factor, materialize_grads=True), *of_statistics

    rest = (
        torch.ones(len(y)),
        torch.rand(max(1, model.noise_size)),
        torch.zeros(len(rows.classes) or 1),
        torch.ones(()),
    )
    traced = trace(step, *model.as_when_trained(model.values), model.x, y, *rest)
    refuse_branches(traced, _frozen(model))
    return _pruned(traced)


def _evaluating(model: PureModel, x: Tensor) -> Any:
    forward = forward_graph(model, x, training=False)
    return lambda *inputs: forward(*inputs, torch.ones(len(x)), torch.ones(1))[0]


def inference_graph(model: PureModel, y: Tensor, rows: Rows, loss: Loss | None) -> fx.GraphModule:
    """(each tensor, x, y) -> (each row's loss, the output with any classes last)."""
    evaluate = _evaluating(model, model.x)

    def infer(*inputs: Tensor) -> Sequence[Tensor]:
        output = evaluate(*inputs[:-1])
        return _losses(output, inputs[-1], rows, loss).expand(len(y)), classes_last(output, rows)

    return _pruned(trace(infer, *model.values, model.x, y))


def prediction_graph(model: PureModel) -> fx.GraphModule:
    """(each tensor, x of one row) -> the module's output."""
    evaluate = _evaluating(model, model.x[:1].clone())
    return _pruned(trace(lambda *inputs: [evaluate(*inputs)], *model.values, model.x[:1].clone()))


def last_reader(traced: fx.GraphModule) -> dict[fx.Node, fx.Node]:
    """For each moved tensor of a joint graph, the node after which it is not needed and its gradient is known."""
    position = {node: index for index, node in enumerate(traced.graph.nodes)}
    pairs = zip(inputs_of(traced), outputs_of(traced)[1:], strict=False)
    return {tensor: max(gradient, *readers(tensor), tensor, key=position.__getitem__) for tensor, gradient in pairs}
