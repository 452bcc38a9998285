"""Every graph of a bundle, checked; or a refusal that names the layer at fault."""

import logging
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, fx, nn

from ..core.bundle import INFERENCE, PLAIN_SGD, PREDICT, graph_member, kind_of
from ..core.errors import UserError
from ..core.method.layout import Layout
from ..core.rows import Rows
from ..edge_client.engine.loading import Graph, open_graph
from .checking import Checker
from .onnx.graph import to_onnx
from .projection import layouts
from .projection.graphs import plain_sgd_graph, training_graph
from .tracing.joint_graph import inference_graph, joint_graph, prediction_graph
from .tracing.pure_module import Loss, PureModel

log = logging.getLogger(__name__)

_BATCH = ["x", "y", "mask", "noise", "shift"]


def make_graphs(
    model: PureModel,
    joint: fx.GraphModule,
    y: Tensor,
    rows: Rows,
    loss: Loss | None,
    offered: Mapping[str, Layout],
    engines: Collection[str],
) -> dict[str, bytes]:
    """Keyed by `graph_member`. The graphs that only `profile` runs are for ONNX Runtime alone."""
    graphs, checker = dict[str, bytes](), Checker(model, y, rows, loss)
    names = [f"w{index}" for index in range(len(model.tensors))]

    def add(name: str, traced: fx.GraphModule, inputs: list[str], outputs: list[str]) -> list[Graph]:
        made = {"onnx": to_onnx(traced, names + inputs, outputs)}
        if "executorch" in engines and name != PLAIN_SGD and name == kind_of(name):
            from .executorch.graph import to_executorch

            made["executorch"] = to_executorch(traced)
        graphs.update({graph_member(engine, name): content for engine, content in made.items()})
        return [open_graph(content, engine) for engine, content in made.items()]

    for name, layout in offered.items():
        traced = training_graph(joint, model.tensors, layout)
        moments = [f"moment{index}" for index, block in enumerate(layout.blocks) if block.rank]
        checker.training(add(name, traced, ["a", "b", *_BATCH], ["loss", "gradient", *moments]), layout)
    for graph in add(INFERENCE, inference_graph(model, y, rows, loss), ["x", "y"], ["losses", "output"]):
        checker.inference(graph)
    for graph in add(PREDICT, prediction_graph(model), ["x"], ["output"]):
        checker.prediction(graph)
    moved = [f"new{index}" for index, tensor in enumerate(model.tensors) if tensor.role != "frozen"]
    checker.plain_sgd(*add(PLAIN_SGD, plain_sgd_graph(joint, model.tensors), [*_BATCH, "factor"], moved))
    return graphs


class _Probe(nn.Module):
    """One layer alone, with something before it to train."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer, self.gain = layer, nn.Parameter(torch.ones(1))

    def forward(self, x: Tensor) -> Tensor:
        output = self.layer(x * self.gain if x.is_floating_point() else x)
        output = output[0] if isinstance(output, tuple) else output
        return (output * self.gain).square().mean().expand(len(x))


def refusal(module: nn.Module, x: Tensor, error: Exception, engines: Collection[str], own_loss: bool) -> UserError:
    """Exports each layer by itself, innermost first, to find the one that `error` came from."""
    log.debug("Export failed.", exc_info=error)
    seen: dict[str, tuple[nn.Module, Tensor]] = {}

    def remember(name: str) -> Any:
        def hook(layer: nn.Module, args: Any, _: Any) -> None:
            if name and len(args) == 1 and isinstance(args[0], Tensor):
                seen.setdefault(name, (layer, args[0].detach().clone()))

        return hook

    hooks = [layer.register_forward_hook(remember(name)) for name, layer in module.named_modules()]
    where = f"the forward method of {type(module).__name__}"
    if own_loss:
        where += ", or the loss"
    with suppress(Exception), torch.no_grad():
        torch.func.functional_call(module, {name: each.clone() for name, each in module.named_buffers()}, (x,))
    for hook in hooks:
        hook.remove()
    for name, (layer, given) in seen.items():
        try:
            probe = PureModel(_Probe(layer), given)
            offered = {"fedavg": layouts.dense(probe.tensors)}
            y, rows = torch.zeros(len(given)), Rows(tuple(given.shape[1:]))
            make_graphs(probe, joint_graph(probe, y, rows, None), y, rows, None, offered, engines)
        except Exception as own:
            where, error = f"the layer {name} ({type(layer).__name__})", own
            break
    cause = f"it uses {error}" if isinstance(error, NotImplementedError) else f"it failed with {error!r}"
    message = (
        f"Cannot export {where}: {' '.join(cause.split())[:300]}. Write that part with the layers that "
        "docs/guides/models.md lists or, if it has no weights, apply it to the data beforehand."
    )
    if "executorch" in engines:
        message += " ONNX Runtime alone may take it: try --engine onnx."
    return UserError(message)
