"""Why a model cannot be exported, with the layer at fault."""

import logging
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from ..core.errors import UserError
from ..core.rows import Rows
from .graphs import make_graphs
from .projection import layouts
from .tracing.joint_graph import joint_graph
from .tracing.pure_module import PureModel

log = logging.getLogger(__name__)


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
