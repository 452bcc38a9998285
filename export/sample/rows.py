"""Learns what rows look like from the user's sample and from what the module accepts."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from ...core.bundle import Bundle
from ...core.errors import UserError
from ...core.files import PathLike
from ...core.rows import Rows
from ...edge_client.data.csv.cells import is_number
from ...edge_client.data.inputs import NamedArrays
from ...edge_client.data.table import Dataset, Table, pieces, prepare, squeezed
from ..tracing.pure_module import Loss
from .options import DataOptions
from .reading import Sample
from .sound import standardised
from .tasks import binary, class_order, forecast, reconstruction
from .trying import first_accepted, named_forms
from .values import division, measured


def describe(
    module: nn.Module,
    data: PathLike | Table | None,
    known: Rows | None,
    *,
    loss: Loss | None = None,
    earlier: Bundle | None = None,
    **options: Any,
) -> tuple[Rows, Dataset | None]:
    """The rows that the bundle will fix, and the sample in that form. A built-in task has `known` rows.

    `options` are the fields of `DataOptions`. With a `loss`, float targets are unscaled and may have any shape.
    Texts and sounds are read as by the `earlier` bundle, if the model continues from one.
    """
    reading, own_loss = DataOptions.of(options), loss is not None
    if data is None:
        if known is None or reading != DataOptions():
            raise UserError("Export needs to see what the model takes. Give --data, with rows as devices hold them.")
        return replace(known, numbered=True), None
    if known and (reading.horizon or reading.task in ("reconstruction", "multi-label")):
        raise UserError("A built-in model has its own task. Leave out --task and --horizon, or give your own model.")
    sample = Sample(data, reading, module, earlier)
    table = sample.table(known)
    if known is None:
        rows, output = first_accepted(
            module, _forms(module, table, sample, reading), table.source, advice=_advice(sample)
        )
        if reading.task == "reconstruction":
            rows = reconstruction(rows, output)
        elif sample.columns and sample.columns.horizon:
            rows, sample.columns = replace(rows, target_shape=output), forecast(sample.columns, output)
        else:
            table.check_labelled()
            rows = binary(module, rows, output, table, reading, loss) or _targets(
                rows, output, table, reading, own_loss
            )
    else:
        rows = _renamed(known, table, reading)
    rows = replace(rows, columns=sample.columns, augmented=reading.augment)
    if rows.augmented:
        _check_augmenting(rows)
    if sample.kind not in ("npz", "npy"):
        table = sample.table(rows)
    rows = replace(rows, divided=division(table, rows))
    dataset = prepare(table, rows)
    if not len(dataset.train):
        raise UserError(f"Every row of {table.source} is held out. Add rows, or clear is_test on some.")
    rows = measured(rows, dataset, reading, own_loss=own_loss, images=sample.kind == "images")
    if rows.sound and not (earlier and earlier.manifest.rows.sound):
        rows = replace(rows, sound=standardised(rows.sound, dataset))
    has_one_label = rows.class_names and (rows.binary or not rows.target_shape)
    if has_one_label and any(map(str.isdigit, table.distinct_labels()[0])):
        rows = replace(rows, numbered=True)  # `prepare` has seen that they count from 0
    return rows, replace(dataset, form=rows, tokenizer=sample.tokenizer)


def _check_augmenting(rows: Rows) -> None:
    if rows.columns or rows.dtype != "float32" or len(rows.shape) != 3 or rows.features_last:
        raise UserError("--augment is for images of (channels, height, width). Leave it out.")
    if len(rows.target_shape) > 1:
        raise UserError("--augment would move each image, but not its targets. Leave it out.")


def _forms(module: nn.Module, table: Table, sample: Sample, reading: DataOptions) -> Iterator[Rows]:
    """The forms of a row to offer the module, likeliest first."""
    shape, layers = table.x.shape[1:], list(module.modules())
    if sample.forms:
        yield from sample.forms
        return
    if isinstance(table.x, NamedArrays):
        yield from named_forms(module, table.x, table.source)
        return
    if sample.kind == "images":
        size = (reading.image_size,) * 2 if reading.image_size else shape[1:]
        yield from (Rows((channels, *size)) for channels in (shape[0], 4 - shape[0]))
        return
    first = table.x[np.arange(min(len(table.x), 64))].astype(np.float64)
    embeds = any(isinstance(layer, nn.Embedding) for layer in layers) and (first == np.rint(first)).all()
    for dtype in ("int64", "float32") if embeds else ("float32",):
        if not reading.window:
            last = bool(reading.features_last)
            yield Rows(shape or (1,), dtype=dtype, features_last=last)
            yield Rows((1, *shape), dtype=dtype, features_last=last or bool(sample.columns))
            continue
        opening = next((layer for layer in layers if list(layer.parameters(recurse=False))), None)
        likely = isinstance(opening, nn.RNNBase)
        for last in (likely, not likely) if reading.features_last is None else (reading.features_last,):
            yield Rows(shape[::-1] if last else shape, dtype=dtype, features_last=last)
        if shape[0] == 1:
            yield Rows(shape[1:], dtype=dtype, features_last=True)


def _advice(sample: Sample) -> str:
    if sample.kind == "texts":
        return "Have it take a batch of tokens, or give the number that it takes as --tokens."
    if sample.kind == "sounds":
        return "Make its first layer fit that, or change --mels and --clip-s. A frame is 10 ms."
    features = sample.columns.features if sample.columns else ()
    listed = f"The {len(features)} features are {', '.join(features[:40])}. " if features else ""
    return f"{listed}Make its first layer fit the rows, or the rows fit it."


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
    if squeezed(shape) and output[1:] == shape != output[:-1]:  # as `Rows.class_axis` allows
        output = (*shape, output[0]) if whole and output[0] > 1 and reading.task != "regression" else output
    scores = bool(output) and output[-1] > 1 and squeezed(output[:-1]) == squeezed(shape)
    is_float = own_loss and first.dtype.kind == "f"
    likely = reading.classes or words or (scores and not is_float and (whole or not own_loss))
    if (reading.task or ("classification" if likely else "regression")) == "regression":
        if words:
            raise UserError(f"Some of {what} are not numbers, such as {words[0]!r}. Correct them, or give --missing.")
        fits = squeezed(output) == squeezed(shape)
        if not fits and not own_loss:
            raise UserError(f"The model gives {output} per row, and {what} have shape {shape}. Change its last layer.")
        return replace(rows, target_shape=output if fits else shape)
    if not scores:
        seen = f" ({', '.join(sorted(words or names, key=class_order)[:6])})" if names else ""
        raise UserError(
            f"The model's output has shape {output} per row, and {what}{seen} have {shape}. Give it a score for each "
            "class or, if the labels are numbers with a marker for missing ones, give --missing."
        )
    if not (whole or words or reading.task or reading.classes):
        raise UserError(f"The model has {output[-1]} outputs, and {what} are fractions. For regression, give it one.")
    return replace(rows, classes=_classes(names, output[-1], table.source, reading), target_shape=output[:-1])


def _classes(names: list[str], count: int, source: str, reading: DataOptions) -> tuple[str, ...]:
    """In order of number, then of name. Class numbers need not all occur in the sample."""
    if not reading.classes and all(name.isdecimal() and int(name) < count for name in names):
        return tuple(map(str, range(count)))
    spellings = {name.casefold(): name for name in sorted(names, reverse=True)}
    classes = tuple(reading.classes or sorted(names if len(names) == count else spellings.values(), key=class_order))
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
