"""The loss of each row."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy, binary_cross_entropy_with_logits
from torch.overrides import TorchFunctionMode

from ...core.rows import Rows
from .pure_module import Loss

_LEAST_PROBABILITY = 1e-7


class _TraceableBinaryLosses(TorchFunctionMode):
    """PyTorch's binary cross-entropies assert a range, and divide in place for a mean's gradient. No engine can."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is binary_cross_entropy_with_logits:
            losses = func(*args, **kwargs | {"reduction": "none"})
        elif func is binary_cross_entropy:
            losses = _binary_cross_entropy(*args, probabilities=True)
            losses = losses if kwargs["weight"] is None else losses * kwargs["weight"]
        else:
            return func(*args, **kwargs)
        return losses if kwargs["reduction"] == "none" else getattr(losses, kwargs["reduction"])()


def classes_last(output: Tensor, rows: Rows) -> Tensor:
    return output.movedim(1, -1) if rows.class_axis(tuple(output.shape)) == 1 else output


def _binary_cross_entropy(output: Tensor, y: Tensor, *, probabilities: bool) -> Tensor:
    """A logit z is scored as the softmax of (0, z), which cannot overflow and has the right gradient at 0."""
    if probabilities:
        of_zero, of_one = (1 - output + _LEAST_PROBABILITY).log(), (output + _LEAST_PROBABILITY).log()
        return -(y * of_one + (1 - y) * of_zero)
    answers = torch.arange(2).to(output.dtype)
    shares = y[..., None] * answers + (1 - y[..., None]) * (1 - answers)
    return -((output[..., None] * answers).log_softmax(-1) * shares).sum(-1)


def row_losses(output: Tensor, y: Tensor, rows: Rows, own: Loss | None, shift: Tensor | None = None) -> Tensor:
    """(n,) cross-entropy for classes or 0s and 1s, and else squared error; or () if `own` gives one number."""
    if own:
        with _TraceableBinaryLosses():
            losses = own(output, y)
    elif rows.classes:  # one-hot rows spare the backward pass a scatter
        one_hot = (y[..., None] == torch.arange(len(rows.classes))).to(output.dtype)
        scores = classes_last(output, rows)
        losses = -((scores if shift is None else scores + shift).log_softmax(-1) * one_hot).sum(-1)
    elif rows.binary:
        losses = _binary_cross_entropy(output.reshape(y.shape), y, probabilities=rows.binary.probabilities)
    else:
        losses = (output.reshape(y.shape) - y).square()
    return losses.reshape(len(y), -1).mean(1) if losses.dim() > 1 else losses
