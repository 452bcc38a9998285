"""Learns what rows look like from the user's sample and from what the module accepts."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from ...core.errors import UserError
from ...core.files import PathLike
from ...core.rows import Rows
from ...edge_client.data.csv.cells import is_number
from ...edge_client.data.table import Array, Dataset, Table, model_input, pieces, prepare, squeezed
from .reading import DataOptions, Sample, check_markers

_MEASURED_VALUES = 1 << 24


def describe(
    module: nn.Module, data: PathLike | Table | None, known: Rows | None, *, own_loss: bool = False, **options: Any
) -> tuple[Rows, Dataset | None]:
    """The rows that the bundle will fix, and the sample in that form. A built-in task has `known` rows.

    `options` are the fields of `Reading`. With `own_loss`, float targets are unscaled and may have any shape.
    """
    reading = DataOptions.of(options)
    if data is None:
        if known is None or reading != DataOptions():
            raise UserError("Export needs to see what the model takes. Give --data, with rows as devices hold them.")
        return known, None
    sample = Sample(data, reading)
    table = sample.table(known)
    if known is None:
        rows, output = _inputs(module, table, sample, reading)
        rows = _targets(rows, output, table, reading, own_loss)
    else:
        rows = _renamed(known, table, reading)
    rows = replace(rows, columns=sample.columns)
    if sample.kind in ("csv", "images"):
        table = sample.table(rows)
    dataset = prepare(table, rows)
    if not len(dataset.train):
        raise UserError(f"Every row of {table.source} is held out. Add rows, or clear is_test on some.")
    rows = _scaled(rows, dataset, reading, own_loss)
    return rows, replace(dataset, form=rows)


def _forms(module: nn.Module, table: Table, sample: Sample, reading: DataOptions) -> Iterator[Rows]:
    """The forms of a row to offer the module, likeliest first."""
    shape, layers = table.x.shape[1:], list(module.modules())
    if sample.kind == "images":
        size = (reading.image_size,) * 2 if reading.image_size else shape[1:]
        yield from (Rows((channels, *size)) for channels in (shape[0], 4 - shape[0]))
        return
    first = table.x[np.arange(min(len(table.x), 64))].astype(np.float64)
    embeds = any(isinstance(layer, nn.Embedding) for layer in layers) and (first == np.rint(first)).all()
    for dtype in ("int64", "float32") if embeds else ("float32",):
        if not reading.window:
            last = bool(reading.features_last)
            yield from (Rows(each, dtype=dtype, features_last=last) for each in (shape or (1,), (1, *shape)))
            continue
        opening = next((layer for layer in layers if list(layer.parameters(recurse=False))), None)
        likely = isinstance(opening, nn.RNNBase)
        for last in (likely, not likely) if reading.features_last is None else (reading.features_last,):
            yield Rows(shape[::-1] if last else shape, dtype=dtype, features_last=last)
        if shape[0] == 1:
            yield Rows(shape[1:], dtype=dtype, features_last=True)


def _inputs(module: nn.Module, table: Table, sample: Sample, reading: DataOptions) -> tuple[Rows, tuple[int, ...]]:
    """The first form that the module accepts, and the shape of its output for one row."""
    faults = []
    for rows in _forms(module, table, sample, reading):
        try:
            return _try(module, rows)
        except Exception as error:  # the user's code may raise anything
            cause = (str(error).strip() or repr(error)).splitlines()[0]
            faults.append(f"{rows.dtype} rows of shape {rows.shape}: {cause}")
    features = sample.columns.features if sample.columns else ()
    listed = f" The {len(features)} features are {', '.join(features[:40])}." if features else ""
    raise UserError(
        f"The model rejects the data in {table.source}, as {faults[0].rstrip('.')}.{listed} "
        "Make its first layer fit the rows, or the rows fit it."
    )


def _try(module: nn.Module, rows: Rows) -> tuple[Rows, tuple[int, ...]]:
    count, vocabularies = 5, []
    x = torch.zeros(count, *rows.shape, dtype=getattr(torch, rows.dtype))

    def note(layer: nn.Module, given: tuple[torch.Tensor, ...]) -> None:
        if given and given[0].data_ptr() == x.data_ptr() and given[0].numel() == x.numel():
            vocabularies.append(layer.num_embeddings)

    modes = {layer: layer.training for layer in module.modules()}
    hooks = [layer.register_forward_pre_hook(note) for layer in modes if isinstance(layer, nn.Embedding)]
    try:
        with torch.no_grad():
            output = module.eval()(x)
    finally:
        for hook in hooks:
            hook.remove()
        for layer, mode in modes.items():
            layer.training = mode
    if not isinstance(output, torch.Tensor):
        raise TypeError(f"it returns a {type(output).__name__}, where one tensor is needed")
    if output.shape[:1] != (count,):
        raise ValueError(f"it returns shape {tuple(output.shape)} for {count} rows, where the rows must come first")
    return replace(rows, tokens=min(vocabularies, default=None)), tuple(output.shape[1:])


def _targets(rows: Rows, output: tuple[int, ...], table: Table, reading: DataOptions, own_loss: bool) -> Rows:
    shape, what = table.y.shape[1:], f"the labels in {table.source}"
    _, first = next(pieces(table.y))
    if table.labels or first.dtype.kind not in "fiub":
        names = table.distinct_labels()[0]
        words = [name for name in names if not is_number(name)]
        whole = all(name.lstrip("-").isdecimal() for name in names)
    else:
        words, whole = [], bool((first == np.rint(first)).all())
        names = table.distinct_labels()[0] if whole and not squeezed(shape) else []
    scores = bool(output) and output[-1] > 1 and squeezed(output[:-1]) == squeezed(shape)
    is_float = own_loss and first.dtype.kind == "f"
    likely = reading.classes or words or (scores and not is_float and (whole or not own_loss))
    if (reading.task or ("classification" if likely else "regression")) == "regression":
        if words:
            raise UserError(f"Some of {what} are not numbers, such as {words[0]!r}. Correct them, or give --missing.")
        fits = squeezed(output) == squeezed(shape)
        if not fits and not own_loss:
            raise UserError(f"The model gives {output} per row, and {what} have shape {shape}. Change its last layer.")
        if not (reading.task or own_loss):
            if set(names) == {"0", "1"}:
                raise UserError(f"The model has one output, and {what} are 0 and 1. Give it two, or --task regression.")
            if squeezed(shape) and np.isin(first, (0, 1)).all() and (first.sum(axis=-1) == 1).all():
                raise UserError(f"y in {table.source} is one-hot. Give one label per row, or give --task regression.")
        return replace(rows, target_shape=output if fits else shape)
    if not scores:
        seen = f" ({', '.join(sorted(words or names, key=_order)[:6])})" if names else ""
        raise UserError(
            f"The model's output has shape {output} per row, and {what}{seen} have {shape}. Give it a score for each "
            "class on its last axis or, if the labels are numbers with a marker for missing ones, give --missing."
        )
    if not (whole or words or reading.task or reading.classes):
        raise UserError(f"The model has {output[-1]} outputs, and {what} are fractions. For regression, give it one.")
    return replace(rows, classes=_classes(names, output[-1], table.source, reading), target_shape=output[:-1])


def _order(name: str) -> tuple[float, str]:
    return (float(name) if name.lstrip("-").isdecimal() else math.inf, name.casefold())


def _classes(names: list[str], count: int, source: str, reading: DataOptions) -> tuple[str, ...]:
    """In order of number, then of name. Class numbers need not all occur in the sample."""
    if not reading.classes and all(name.isdecimal() and int(name) < count for name in names):
        return tuple(map(str, range(count)))
    spellings = {name.casefold(): name for name in sorted(names, reverse=True)}
    classes = tuple(reading.classes or sorted(names if len(names) == count else spellings.values(), key=_order))
    if len(classes) != count:
        where = "--classes" if reading.classes else source
        raise UserError(
            f"The model has {count} outputs, and {where} has {len(classes)} classes: "
            f"{', '.join(classes[:20])}. Change its last layer, or name every class with --classes."
        )
    return classes


def _renamed(known: Rows, table: Table, reading: DataOptions) -> Rows:
    """A built-in model takes the user's class names."""
    names = table.distinct_labels()[0] if table.labels or table.y.dtype.kind in "US" else []
    foreign = {name.casefold() for name in names if not name.isdecimal()} - set(map(str.casefold, known.classes))
    if reading.classes or (known.classes and foreign):
        return replace(known, classes=_classes(names, len(known.classes), table.source, reading))
    return known


def _scaled(rows: Rows, data: Dataset, reading: DataOptions, own_loss: bool) -> Rows:
    """Statistics come from training rows only, spread over the whole sample."""
    chosen = data.train[:: math.ceil(len(data.train) * math.prod(rows.shape) / _MEASURED_VALUES)]
    columns = rows.columns
    if not rows.classes:
        y = data.y[chosen].reshape(-1, rows.target_shape[-1] if rows.target_shape else 1)
        if columns and not columns.missing:
            check_markers(columns.label, y)
        if not own_loss:
            mean, std = _moments(y.T)
            rows = replace(rows, target_mean=mean, target_std=std)
    if rows.dtype == "int64":
        return rows
    count = len(columns.features) if columns else rows.shape[-1 if rows.features_last else 0]
    if reading.mean:
        if len(reading.mean) not in (1, count):
            raise UserError(
                f"Rows have {count} channels, and --mean was given {len(reading.mean)} times. Give one each."
            )
        return replace(rows, mean=tuple(map(float, reading.mean)), std=tuple(map(float, reading.std)))
    if not (reading.scale or columns):
        return replace(rows, mean=(), std=()) if reading.scale is False else rows
    x = model_input(data.x[chosen].reshape(-1, *rows.shape), replace(rows, mean=(), std=()))
    x = np.moveaxis(x, -1 if rows.features_last else 1, 0).reshape(count, -1)
    for name, values in zip(columns.features, x, strict=True) if columns else ():
        if np.isnan(values).all():
            raise UserError(f"The column {name} has no values in the training rows. Leave it out with --ignore.")
        if not reading.missing:
            check_markers(name, values)
    # Unscaled CSV keeps a mean of 0, so that its missing values still become 0.
    mean, std = ((0.0,) * count, (1.0,) * count) if reading.scale is False else _moments(x)
    return replace(rows, mean=mean, std=std)


def _moments(values: Array) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The mean and standard deviation of each row of `values`. One that never varies gets a deviation of 1."""
    mean, std = np.nanmean(values, axis=1, dtype=np.float64), np.nanstd(values.astype(np.float64), axis=1)
    return tuple(np.ravel(mean).tolist()), tuple(np.where(std > 1e-7 * abs(mean), std, 1.0).tolist())
