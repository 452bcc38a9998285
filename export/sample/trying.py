"""Finds the form of a row that a module accepts, or says why it accepts none."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice, product
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...core.errors import UserError
from ...core.rows import Input, Rows, packed
from ...edge_client.data.inputs import NamedArrays
from ..calling import parameters, taking_rows
from ..tracing.modes import restoring_modes

_TRIAL_ROWS = 5
_MOST_FORMS = 32
_ADD_ARRAYS = "Save the data as an .npz file with y and an array named for each parameter, or have forward do without"


def named_forms(module: nn.Module, x: NamedArrays, source: str) -> Iterator[Rows]:
    """The arrays that `forward` names. One of whole numbers is offered both as it is and as floats."""
    stored, taken = {name.lower(): values for name, values in x.arrays.items()}, parameters(module)
    names = [name for name in taken if name.lower() in stored]
    if not names:
        raise UserError(
            f"{source} holds {', '.join(list(x.arrays)[:9])}, not x and y, and the model's forward method takes "
            f"{', '.join(list(taken)[:9])}. Name the array x or, if there are several, name each as its parameter."
        )
    check_given(module, names, source)
    choices = [
        [Input(name, stored[name.lower()].shape[1:], dtype) for dtype in _types(stored[name.lower()].dtype)]
        for name in names
    ]
    return map(packed, islice(product(*choices), _MOST_FORMS))


def _types(stored: np.dtype[Any]) -> tuple[Any, ...]:
    return {"f": ("float32",), "b": ("bool", "float32", "int64")}.get(stored.kind, ("int64", "float32"))


def check_given(module: nn.Module, given: Collection[str], source: str, *, fix: str = _ADD_ARRAYS) -> None:
    needed = [name for name, is_needed in parameters(module).items() if is_needed]
    if lacking := [name for name in needed if name not in given]:
        raise UserError(
            f"The model's forward method needs {', '.join(needed)}, and {source} gives nothing for "
            f"{', '.join(lacking)}. {fix}."
        )


def first_accepted(
    module: nn.Module, forms: Iterable[Rows], source: str, *, advice: str
) -> tuple[Rows, tuple[int, ...]]:
    """The first form that the module accepts, and the shape of its output for one row."""
    faults = []
    for rows in forms:
        if not rows.inputs:
            check_given(module, list(parameters(module))[:1], source)
        try:
            return _try(module, rows)
        except UserError:
            raise
        except Exception as error:  # the user's code may raise anything
            faults.append(f"{_in_words(rows)}: {(str(error).strip() or repr(error)).splitlines()[0]}")
    raise UserError(f"The model rejects the data in {source}, as {faults[0].rstrip('.')}. {advice}")


def _in_words(rows: Rows) -> str:
    if sound := rows.sound:
        return (
            f"log-mel spectrograms of shape (1, {sound.mels}, frames)" if sound.mels else f"waveforms of {rows.shape}"
        )
    named = ", ".join(f"{each.name} ({each.dtype}, of shape {each.shape})" for each in rows.inputs)
    return named or f"{rows.dtype} rows of shape {rows.shape}"


def _try(module: nn.Module, rows: Rows) -> tuple[Rows, tuple[int, ...]]:
    """An input that goes straight into an embedding holds tokens, so the size of its vocabulary is noted."""
    # A mask or a length of 0 would leave the module nothing to work on.
    x = torch.full((_TRIAL_ROWS, *rows.shape), 1 if rows.inputs else 0, dtype=getattr(torch, rows.dtype))
    named: dict[str, Tensor] = {}
    looked_up: list[tuple[Tensor, int]] = []

    def note(layer: nn.Module, given: tuple[Tensor, ...]) -> None:
        looked_up.extend((tokens, layer.num_embeddings) for tokens in given[:1])  # pyright: ignore[reportArgumentType]

    def vocabulary(given: Tensor) -> int | None:
        place = given.data_ptr(), given.numel()
        return min((size for tokens, size in looked_up if (tokens.data_ptr(), tokens.numel()) == place), default=None)

    with ExitStack() as stack, restoring_modes(module), torch.no_grad(), taking_rows(module, rows):
        for layer in module.modules():
            if isinstance(layer, nn.Embedding):
                stack.enter_context(layer.register_forward_pre_hook(note))
        stack.enter_context(module.register_forward_pre_hook(lambda *call: named.update(call[2]), with_kwargs=True))
        output = module.eval()(x)
    if not isinstance(output, Tensor):
        raise _no_scores(output)
    if output.shape[:1] != (_TRIAL_ROWS,):
        raise ValueError(
            f"it returns shape {tuple(output.shape)} for {_TRIAL_ROWS} rows, where the rows must come first"
        )
    inputs = tuple(replace(each, tokens=vocabulary(named[each.name])) for each in rows.inputs)
    return replace(rows, inputs=inputs, tokens=None if inputs else vocabulary(x)), tuple(output.shape[1:])


def _no_scores(output: object) -> UserError:
    found, fix = f"a {type(output).__name__}", "Have forward return the one tensor that the loss is taken of"
    if isinstance(output, Mapping):
        found, fix = f"{found} of {', '.join(map(str, output))}", f"{fix}, or name that one logits"
        if "last_hidden_state" in output:
            fix = "It has no head: load it with a class such as AutoModelForSequenceClassification, or add one"
    elif isinstance(output, tuple | list):
        found += f" of {len(output)} items"
    return UserError(f"The model returns {found}, which is neither one tensor nor has logits. {fix}.")
