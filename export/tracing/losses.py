"""The loss of each row."""

import torch
from torch import Tensor

from ...core.rows import Rows
from .pure_module import Loss


def classes_last(output: Tensor, rows: Rows) -> Tensor:
    """Scores may come as (n, T, classes), or as PyTorch's losses take them: (n, classes, T)."""
    first = rows.target_shape and output.shape[1:] == (len(rows.classes), *rows.target_shape)
    return output.movedim(1, -1) if first and output.shape[-1] != len(rows.classes) else output


def row_losses(output: Tensor, y: Tensor, rows: Rows, own: Loss | None, shift: Tensor | None = None) -> Tensor:
    """(n,) cross-entropy if there are classes, and else squared error; or () if `own` gives one number."""
    if own:
        losses = own(output, y)
    elif rows.classes:  # one-hot rows spare the backward pass a scatter
        one_hot = (y[..., None] == torch.arange(len(rows.classes))).to(output.dtype)
        scores = classes_last(output, rows)
        losses = -((scores if shift is None else scores + shift).log_softmax(-1) * one_hot).sum(-1)
    else:
        losses = (output.reshape(y.shape) - y).square()
    return losses.reshape(len(y), -1).mean(1) if losses.dim() > 1 else losses
