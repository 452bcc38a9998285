"""A device's rows: checked against the bundle, split into training and held-out rows, and copied into batches."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from ...core.errors import DeclinedError, UserError
from ...core.notices import notice
from ...core.rows import Rows
from .inputs import NamedArrays, missing_input, squeezed

if TYPE_CHECKING:
    from .screening import Screen

Array = NDArray[Any]
_NO_LABELS = np.empty((0, 0), np.float32)
_PIECE_VALUES = 1 << 16
_SPREAD_VALUES, _SPREAD_ROWS = 1 << 20, 1 << 14


class UnreadableError(UserError, DeclinedError):
    """Rows could not be read in the middle of a round. A device sits the round out."""


class Indexed(Protocol):
    """An array, or anything that fetches rows by their numbers only when asked."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    def __len__(self) -> int: ...
    def __getitem__(self, rows: Array, /) -> Array: ...


@runtime_checkable
class FileRows(Protocol):
    """Rows that are a file each, and slow to decode."""

    def identity(self, row: int, /) -> object:
        """Its repr differs for another file, and once the file has been written to."""


@dataclass(frozen=True)
class Table:
    """Rows as the user stored them. `device` says who owns each. For a model with several inputs, `x` is a dict.

    With no labels, `y` has no columns.
    The fields after `source` are for readers of files. With `labels`, y holds places in that list, and with
    `device_names`, so does `device`. `held_out` is the split to use for want of `is_test`. With `checked`,
    a NaN in x is a missing value. `held_out_in_whole` is the split of a larger table, from which a kit's rows were cut.
    """

    x: Indexed
    y: Indexed = field(default_factory=lambda: _NO_LABELS)
    is_test: Array | None = None
    device: Array | None = None
    source: str = "the data"
    labels: tuple[str, ...] = field(default=(), kw_only=True)
    device_names: tuple[str, ...] = field(default=(), kw_only=True)
    held_out: Array | None = field(default=None, kw_only=True)
    held_out_in_whole: Array | None = field(default=None, kw_only=True)
    checked: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if isinstance(self.x, Mapping):
            object.__setattr__(self, "x", NamedArrays(self.x, self.source))
        for name in ("x", "y", "is_test", "device"):
            column = getattr(self, name)
            if column is not None and not isinstance(getattr(column, "dtype", None), np.dtype):
                object.__setattr__(self, name, np.asarray(column))  # a list, a tensor or a data frame
        if not self.x.shape or len(self.x) == 0:
            raise UserError(f"x in {self.source} has no rows. Give it one row per example.", notice=notice("no rows"))
        if self.y is None or self.y is _NO_LABELS:
            object.__setattr__(self, "y", np.empty((len(self.x), 0), np.float32))
        if self.x.dtype.kind not in "fiub":
            raise UserError(
                f"x in {self.source} holds {self.x.dtype}, not numbers. Save it as float32.",
                notice=notice("unreadable file"),
            )
        for name in ("y", "is_test", "device", "held_out_in_whole"):
            column = getattr(self, name)
            if column is not None and column.shape[:1] != self.x.shape[:1]:
                raise UserError(
                    f"{self.source} has {len(self.x)} rows of x, but {name} has shape {column.shape}. "
                    "Give each one entry per row.",
                    notice=notice("wrong shape"),
                )
        if self.is_test is not None and not np.isin(self.is_test, (0, 1)).all():
            raise UserError(f"is_test in {self.source} must hold only True and False, or 1 and 0.")

    def check_labelled(self) -> None:
        if 0 in self.y.shape:
            raise UserError(
                f"{self.source} has x, but no y. Save the labels as y or, to learn without labels, export with "
                "--task reconstruction.",
                notice=notice("unreadable file"),
            )

    def owners(self) -> dict[str, Array]:
        """The row numbers of each owner."""
        if self.device is None:
            return {}
        names, which = self.distinct_owners()
        return dict(zip(names, grouped(which), strict=True))

    def distinct_owners(self) -> tuple[list[str], Array]:
        """The owners that occur, and each row's place among them."""
        return ([], np.empty(0, np.uint8)) if self.device is None else _distinct(self.device, self.device_names)

    def distinct_labels(self) -> tuple[list[str], Array]:
        """The labels that occur, and each row's place among them."""
        return _distinct(self.y, self.labels)

    def split(self) -> tuple[Array, Array]:
        """The numbers of the training rows and of the held-out ones."""
        from .held_out.rows import split_rows  # it reads tables, and so imports this module

        return split_rows(self)


@dataclass(frozen=True)
class Dataset:
    """Rows that fit the bundle. `train` and `test` are row numbers, so that many devices can share `x`.

    `x` and `y` stay as they are stored, and are converted and scaled by `form` one batch at a time.
    """

    x: Indexed
    y: Indexed
    train: Array
    test: Array
    form: Rows | None = None
    divisor: int | None = field(default=None, kw_only=True)
    screen: "Screen | None" = field(default=None, kw_only=True)
    tokenizer: bytes = field(default=b"", kw_only=True)  # of a sample of texts, for export to put in the bundle

    @cached_property
    def screened(self) -> "Dataset":
        """What is trained on and scored. It is made on first use, so that each simulated device checks its own rows."""
        from .screening import screened

        return screened(replace(self), self.form) if self.form else replace(self)

    def fill(self, rows: Array, x: Array, y: Array) -> None:
        """Copy `rows` into a batch, as the model takes them."""
        self.fill_inputs(rows, x)
        self.fill_targets(rows, y)

    def fill_inputs(self, rows: Array, x: Array) -> None:
        form = self.form or Rows(x.shape[1:], dtype="int64" if x.dtype.kind == "i" else "float32")
        stored = self.x[rows].reshape(x.shape)
        divisor = self.divisor or divisor_of(stored, form)
        x[...] = _scaled(self.screen.cleaned(stored) if self.screen else stored, form, divisor)

    def fill_targets(self, rows: Array, y: Array) -> None:
        if (form := self.form) and form.reconstructs:
            return self.fill_inputs(rows, y.reshape(len(y), *form.shape))
        targets = self.y[rows].reshape(y.shape)
        if form and form.target_mean:
            targets = (targets - np.array(form.target_mean)) / np.array(form.target_std)
        y[...] = targets

    def class_counts(self, classes: int) -> Array:
        """(classes,) how often each is the label, in an even sample of the training rows."""
        labels = np.asarray(self.y[self.train[:: 1 + len(self.train) // 10_000]]).ravel().astype(np.int64)
        return np.bincount(labels, minlength=classes)

    def all_held_out(self) -> "Dataset":
        return replace(self, train=self.train[:0], test=np.arange(len(self.x)))

    def only(self, rows: Array) -> "Dataset":
        """Some of `rows` may be on neither side, as they overlap held-out ones."""
        rows = rows.astype(self.train.dtype, copy=False)
        train, test = (
            rows[np.searchsorted(side, rows, "right") > np.searchsorted(side, rows)] for side in (self.train, self.test)
        )
        return replace(self, train=train, test=test)


def model_input(x: Array, rows: Rows) -> Array:
    """Raw rows (n, *rows.shape) as the model takes them, by the rule that `Rows` states. `x` is not changed."""
    return _scaled(x, rows, divisor_of(x, rows))


def divisor_of(x: Indexed, rows: Rows) -> int:
    """What the bundle has `x` divided by: 255 or 1."""
    if rows.divided == "all":
        return 1 if is_divided_already(x) else 255
    return 255 if rows.divided == "uint8" and x.dtype == np.uint8 else 1


def is_divided_already(x: Indexed) -> bool:
    """Whether `x` is floats from 0 to 1 with fractions among them, which 8-bit values cannot be until divided."""
    has_fractions = False
    for _, piece in pieces(x, spread(np.arange(len(x)), x.shape[1:])) if x.dtype.kind == "f" else ():
        if (abs(piece) > 1.5).any():  # resizing overshoots a little
            return False
        has_fractions |= bool((piece % 1 > 0).any())
    return has_fractions


def _scaled(x: Array, rows: Rows, divisor: int) -> Array:
    scaled = x.astype(rows.dtype)
    if rows.dtype == "int64":
        return scaled
    if divisor != 1:
        scaled /= divisor
    if rows.mean:
        scaled -= np.array(rows.mean, np.float32).reshape(rows.scaling_shape)
        scaled /= np.array(rows.std, np.float32).reshape(rows.scaling_shape)
        scaled[np.isnan(scaled)] = 0
    return scaled


def fitted(table: Table, rows: Rows) -> Table:
    """`table` with just the inputs that the model takes. It is an error if they have another shape."""
    if isinstance(table.x, NamedArrays):
        if rows.inputs:
            return replace(table, x=table.x.arranged(rows.inputs))
        raise UserError(
            f"{table.source} has no x, only {', '.join(list(table.x.arrays)[:9])}. Name the model's input x.",
            notice=notice("missing input"),
        )
    if rows.inputs:
        raise missing_input(next(each.name for each in rows.inputs if each.name != "x"), table.source)
    if squeezed(table.x.shape[1:]) != squeezed(rows.shape):
        raise UserError(
            f"Rows of x in {table.source} have shape {table.x.shape[1:]}, and the model takes {rows.shape}. "
            "Reshape them, or export the model with this data.",
            notice=notice("wrong shape"),
        )
    return table


def check_inputs(x: NamedArrays, rows: Rows, source: str) -> None:
    """`x` has been arranged by `rows`."""
    for each in rows.inputs:
        values, what = x.arrays[each.name], f"{each.name} in {source}"
        check_finite(values, what)
        if each.tokens:
            check_tokens(values, each.tokens, what)
        elif each.dtype != "float32" and any((piece % 1).any() for _, piece in pieces(values)):
            raise UserError(f"{what} holds fractions, and the model takes {each.dtype}. Export it with this data.")


def prepare(table: Table, rows: Rows) -> Dataset:
    table = fitted(table, rows)
    if isinstance(table.x, NamedArrays):
        check_inputs(table.x, rows, table.source)
    elif rows.dtype == "int64":
        check_tokens(table.x, rows.tokens, f"x in {table.source}")
    elif not table.checked:
        check_finite(table.x, f"x in {table.source}")
    return Dataset(table.x, _targets(table, rows), *table.split(), rows, divisor=divisor_of(table.x, rows))


def grouped(which: Array) -> list[Array]:
    """The row numbers that hold each value of `which`, in order."""
    order = np.argsort(which, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(which[order])) + 1)


def pieces(values: Indexed, rows: Array | None = None) -> Iterator[tuple[Array, Array]]:
    """Row numbers and their rows, a few at a time, so that a pass over any amount of data takes little memory."""
    count, step = len(values if rows is None else rows), max(1, _PIECE_VALUES // max(1, math.prod(values.shape[1:])))
    for first in range(0, count, step):
        numbers = np.arange(first, min(count, first + step)) if rows is None else rows[first : first + step]
        yield numbers, values[numbers]


def spread(rows: Array, shape: tuple[int, ...]) -> Array:
    """Some of `rows` from all over, few enough to read in a moment if each has `shape`."""
    count = max(1, min(_SPREAD_ROWS, _SPREAD_VALUES // max(1, math.prod(shape))))
    return rows if len(rows) <= count else rows[np.linspace(0, len(rows) - 1, count).astype(np.int64)]


def check_finite(values: Indexed, what: str) -> None:
    for numbers, piece in pieces(values) if values.dtype.kind == "f" else ():
        if not (fine := np.isfinite(piece)).all():
            first = numbers[np.argwhere(~fine)[0, 0]]
            raise UserError(
                f"Row {first} of {what} holds NaN or infinity. Fill or remove such rows.",
                notice=notice("not finite", row=first),
            )


def check_tokens(values: Indexed, count: int | None, what: str) -> None:
    for numbers, piece in pieces(values):
        if not (fine := (piece >= 0) & (piece < (count or 2**31)) & (piece == np.rint(piece))).all():
            raise UserError(
                f"Row {numbers[np.argwhere(~fine)[0, 0]]} of {what} holds {piece[~fine][0]}, and the model's tokens "
                f"are whole numbers from 0{f' to {count - 1}' if count else ''}. Use the model's vocabulary."
            )


def first_not_binary(values: Indexed) -> int | None:
    """The first row with a value other than 0 and 1."""
    for numbers, piece in pieces(values):
        if (other := (piece != 0) & (piece != 1)).any():
            return int(numbers[np.argwhere(other)[0, 0]])
    return None


def as_text(values: Array) -> list[str]:
    if values.dtype.kind in "fb" and np.isfinite(values).all() and (values == np.rint(values)).all():
        values = values.astype(np.int64)
    return [value.decode() if isinstance(value, bytes) else str(value) for value in values.tolist()]


def _unique(values: Array) -> Array:
    """Without the counts, NumPy would import numpy.ma, which takes 6 MiB."""
    return np.unique(values, return_counts=True)[0]


def _distinct(values: Indexed, names: tuple[str, ...]) -> tuple[list[str], Array]:
    """It goes a piece at a time, and gives the smallest type: a log may have millions of rows."""
    found = _unique(np.concatenate([_unique(piece) for _, piece in pieces(values)]))
    kind = np.min_scalar_type(len(found))
    which = np.concatenate([np.searchsorted(found, piece.ravel()).astype(kind) for _, piece in pieces(values)])
    return [names[place] for place in found] if names else as_text(found), which


def _targets(table: Table, rows: Rows) -> Indexed:
    y, what = table.y, f"y in {table.source}"
    if rows.reconstructs:
        return y
    table.check_labelled()
    is_flattened = table.checked and math.prod(y.shape[1:]) == math.prod(rows.target_shape)  # a forecast may be
    if squeezed(y.shape[1:]) != squeezed(rows.target_shape) and not is_flattened:
        wanted = f"shape {rows.target_shape}" if squeezed(rows.target_shape) else "one label"
        hint = ", not one-hot rows" if rows.classes else ""
        raise UserError(f"{what} has shape {y.shape}. Give {wanted} per row{hint}.", notice=notice("wrong shape"))
    numeric = y.dtype.kind in "fiub" and not table.labels
    if rows.binary and (rows.binary.classes or not numeric):
        return _class_numbers(table, rows)
    if rows.binary and not rows.binary.own_loss and (row := first_not_binary(y)) is not None:
        raise UserError(
            f"Row {row} of {what} holds a value other than 0 and 1. Correct it, or export with --task regression.",
            notice=notice("unknown label"),
        )
    if not rows.classes:
        if not numeric:
            raise UserError(
                f"{what} holds names, and the model predicts numbers. Export the model with this data.",
                notice=notice("unknown label"),
            )
        check_finite(y, what)
        return y
    is_next_token = rows.dtype == "int64" and not rows.inputs and rows.tokens in (None, len(rows.classes))
    if numeric and (rows.target_shape or is_next_token):
        check_tokens(y, len(rows.classes), what)
        return y
    return _class_numbers(table, rows)


def _class_numbers(table: Table, rows: Rows) -> Array:
    """A label is a class's name, in any letter case, or, where no class is named by a number, its place in the list.

    People count from 0 or from 1. So places are taken only if the bundle is `numbered`, or a 0 shows how these count.
    """
    classes = rows.class_names or ("0", "1")
    known = {name.casefold(): number for number, name in enumerate(classes)}
    known |= {name: number for number, name in enumerate(classes)}
    names, which = table.distinct_labels()
    if not any(name.isdigit() for name in classes) and (places := [name for name in names if name.isdigit()]):
        if not rows.numbered and "0" not in places:
            raise UserError(
                f"y in {table.source} holds the numbers {', '.join(places[:20])}, and the model's classes have names: "
                f"{', '.join(classes[:20])}. With no 0 among them, they could count from 0 or from 1. "
                "Label the rows by name, or export with a sample whose labels count from 0.",
                notice=notice("unknown label"),
            )
        known |= {str(number): number for number in range(len(classes))}
    numbers = [known.get(label, known.get(label.casefold())) for label in names]
    if None in numbers:
        raise UserError(
            f"y in {table.source} holds the label {names[numbers.index(None)]}, and the model's {len(classes)} classes "
            f"are {', '.join(classes[:20])}. Relabel those rows, or export the model with this data.",
            notice=notice("unknown label"),
        )
    return np.array(numbers, np.min_scalar_type(-len(classes)))[which].reshape(len(table.y), *rows.target_shape)
