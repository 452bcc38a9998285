"""Fits a model's output to the tasks beside softmax and regression: reconstruction, forecasts, and 0s and 1s."""

import logging
import math
from dataclasses import replace

import torch
from torch import nn

from ...core.errors import UserError
from ...core.rows import Binary, Columns, Rows
from ...edge_client.data.csv.cells import is_number
from ...edge_client.data.table import Table, first_not_binary, pieces, squeezed
from ..calling import taking_rows
from ..tracing.modes import restoring_modes
from ..tracing.pure_module import Loss
from .options import DataOptions

log = logging.getLogger(__name__)

_RESHAPING = ("View", "Reshape", "UnsafeView", "Squeeze", "Unsqueeze", "Select", "Slice", "Permute", "Clone", "Alias")


def _fits(output: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    """As it is, or flattened."""
    return squeezed(output) in (squeezed(wanted), [math.prod(wanted)])


def reconstruction(rows: Rows, output: tuple[int, ...]) -> Rows:
    if not rows.has_features:
        raise UserError(
            "--task reconstruction is for one input of readings or pixels. Save those as x in an .npz file."
        )
    if not _fits(output, rows.shape):
        raise UserError(
            f"To reconstruct rows of shape {rows.shape}, the model must give that shape or ({math.prod(rows.shape)},). "
            f"It gives {output}. Change its last layer."
        )
    return replace(rows, target_shape=output, reconstructs=True)


def forecast(columns: Columns, output: tuple[int, ...]) -> Columns:
    """The output's shape tells whether the model forecasts one line, or each line up to the horizon."""
    labels, horizon = len(columns.labels), columns.horizon
    if _fits(output, (labels,)):
        return columns
    if _fits(output, (horizon, labels)):
        return replace(columns, every_step=True)
    every = f", or ({horizon}, {labels}) for each line up to it" if horizon > 1 else ""
    raise UserError(
        f"The model gives {output} per row. To forecast {', '.join(columns.labels[:20])}, it must give ({labels},) for "
        f"the line {horizon} ahead{every}. Change its last layer, or name the columns to forecast with --label."
    )


def class_order(name: str) -> tuple[float, str]:
    return (float(name) if name.lstrip("-").isdecimal() else math.inf, name.casefold())


def binary(
    module: nn.Module, rows: Rows, output: tuple[int, ...], table: Table, reading: DataOptions, loss: Loss | None
) -> Rows | None:
    """The rows of a single-sigmoid or multi-label task. None if the task is another."""
    if reading.task == "regression":
        return None
    if squeezed(output) != squeezed(table.y.shape[1:]):
        if reading.task == "multi-label":
            raise UserError(
                f"The model gives {output} per row, and the labels in {table.source} have shape {table.y.shape[1:]}. "
                "--task multi-label needs a 0 or a 1 for each output. In CSV, give --label for each."
            )
        return None
    if squeezed(output):
        classes = () if _is_multi_label(table, reading, own_loss=bool(loss)) else None
    else:
        classes = _two_classes(table, reading)
    if classes is None:
        return None
    has_sigmoid, takes_logits = _ends_in_sigmoid(module, rows), loss is None or _takes_logits(loss, output)
    if loss and has_sigmoid and takes_logits:
        log.warning("The model ends in a sigmoid, and your loss seems to apply another. Remove the model's.")
    probabilities = has_sigmoid or not takes_logits
    return replace(rows, target_shape=output, binary=Binary(classes, probabilities=probabilities, own_loss=bool(loss)))


def _two_classes(table: Table, reading: DataOptions) -> tuple[str, ...] | None:
    """What one output chooses between: empty for 0 and 1, and None if it is a number to predict."""
    is_asked = bool(reading.task or reading.classes)
    if not (is_asked or table.labels or table.y.dtype.kind not in "fiub" or first_not_binary(table.y) is None):
        return None
    names = table.distinct_labels()[0]
    if not reading.classes and (set(names) == {"0", "1"} or (is_asked and set(names) < {"0", "1"})):
        return ()
    spellings = {name.casefold(): name for name in sorted(names, reverse=True)}
    classes = tuple(reading.classes or sorted(spellings.values(), key=class_order))
    if len(classes) == 2 and (is_asked or not any(map(is_number, classes))):
        return classes
    if is_asked or not any(map(is_number, classes)):
        raise UserError(
            f"The model's one output can choose between two classes, and there are {len(classes)}: "
            f"{', '.join(classes[:20])}. Give it a score for each class, or name the two with --classes."
        )
    return None


def _is_multi_label(table: Table, reading: DataOptions, *, own_loss: bool) -> bool:
    if table.y.dtype.kind not in "fiub":
        return False
    if reading.classes:
        raise UserError("--classes is for one class in each row, and y has a value for each output. Leave it out.")
    if reading.task == "multi-label":
        return True
    if first_not_binary(table.y) is not None:
        return False
    if not all((piece.sum(axis=-1) == 1).all() for _, piece in pieces(table.y)):
        return True
    if own_loss:
        return False
    raise UserError(
        f"y in {table.source} is one-hot. Give one label per row, or give --task multi-label or --task regression."
    )


def _ends_in_sigmoid(module: nn.Module, rows: Rows) -> bool:
    """Autograd's record shows it, whether it is a layer or a function."""
    with restoring_modes(module), torch.enable_grad(), taking_rows(module, rows):
        x = torch.full((2, *rows.shape), 1 if rows.inputs else 0, dtype=getattr(torch, rows.dtype))
        step = module.eval()(x).grad_fn
    while step and step.name().startswith(_RESHAPING):
        step = step.next_functions[0][0]
    return bool(step and step.name().startswith("Sigmoid"))


def _takes_logits(loss: Loss, output: tuple[int, ...]) -> bool:
    """Where y is 0, a loss on logits goes on falling below an output of 0. Squared error, for one, does not."""
    zeros = torch.zeros(2, *output)
    try:
        return bool(loss(zeros - 2, zeros).mean() < loss(zeros, zeros).mean())
    except Exception:  # the user's code may raise anything, as binary_cross_entropy does outside 0 to 1
        return False
