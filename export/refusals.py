"""Why a model cannot be exported, with the layer at fault."""

import linecache
import logging
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from ..core.errors import UserError
from ..core.rows import Rows
from .checking import MismatchError
from .graphs import make_graphs
from .onnx.graph import OnnxOnlyError, UnknownOperatorError
from .projection import layouts
from .tracing.branches import ValueDependenceError
from .tracing.joint_graph import joint_graph
from .tracing.pure_module import PureModel

log = logging.getLogger(__name__)

_PROBE_ROWS = 4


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
    log.debug("Export failed.", exc_info=error)
    if isinstance(error, ValueDependenceError):
        return UserError(_about_a_line(module, error))
    where = _layer_at_fault(module, x, error, engines)
    where = where or f"the forward method of {type(module).__name__}" + (", or the loss" if own_loss else "")
    if isinstance(error, OnnxOnlyError):
        return UserError(
            f"Cannot export {where} for ExecuTorch, which lacks {error}. "
            "Use ONNX Runtime: export without --engine executorch."
        )
    cause = f"it uses {error}" if isinstance(error, NotImplementedError) else f"it failed with {error!r}"
    message = (
        f"Cannot export {where}: {' '.join(cause.split())[:300]}. Write that part with the layers that "
        "docs/guides/models.md lists or, if it has no weights, apply it to the data beforehand."
    )
    if "executorch" in engines and not isinstance(error, UnknownOperatorError):
        message += " ONNX Runtime alone may take it: try --engine onnx."
    return UserError(message)


def _named(name: str, layer: nn.Module) -> str:
    return f"the layer {name} ({type(layer).__name__})"


def _about_a_line(module: nn.Module, error: ValueDependenceError) -> str:
    source = error.source
    layers = (_named(name, layer) for name, layer in module.named_modules() if name and layer is source.layer)
    code = linecache.getline(source.file, source.line).strip()
    place = f"{source.file}, line {source.line}" + (f" (`{code}`)" if code else "")
    return f"Cannot export {next(layers, type(module).__name__)}: {place} {error}. {error.advice}."


def _layer_inputs(module: nn.Module, x: Tensor) -> dict[str, tuple[nn.Module, Tensor]]:
    """Each layer that takes one tensor, innermost first, with a few rows of what it is given."""
    seen: dict[str, tuple[nn.Module, Tensor]] = {}

    def remember(name: str) -> Any:
        def hook(layer: nn.Module, args: Any, _: Any) -> None:
            if name and len(args) == 1 and isinstance(given := args[0], Tensor):
                few = given[:_PROBE_ROWS] if given.shape[:1] == x.shape[:1] else given
                seen.setdefault(name, (layer, few.detach().clone()))

        return hook

    hooks = [layer.register_forward_hook(remember(name)) for name, layer in module.named_modules()]
    with suppress(Exception), torch.no_grad():
        torch.func.functional_call(module, {name: each.clone() for name, each in module.named_buffers()}, (x,))
    for hook in hooks:
        hook.remove()
    return seen


def _layer_at_fault(module: nn.Module, x: Tensor, error: Exception, engines: Collection[str]) -> str | None:
    """Exports each layer by itself, to find one that fails as the whole did. Alone, some fail for other reasons."""
    for name, (layer, given) in _layer_inputs(module, x).items():
        try:
            probe = PureModel(_Probe(layer), given)
            offered = {"fedavg": layouts.dense(probe.tensors)}
            y, rows = torch.zeros(len(given)), Rows(tuple(given.shape[1:]))
            make_graphs(probe, joint_graph(probe, y, rows, None), y, rows, None, offered, engines)
        except Exception as own:
            if type(own) is type(error) and (isinstance(own, MismatchError) or str(own) == str(error)):
                return _named(name, layer)
    return None
