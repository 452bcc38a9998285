"""Starts a module from the model that a run has trained, perhaps with more classes."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from torch import nn

from ...core.errors import UserError
from ...core.rows import Rows
from ...edge_client.predict import Predictor
from ..calling import taking_rows
from ..checking import example_batch
from ..finishing.files import state_dict
from ..finishing.torch_files import loaded
from .head import find_head

log = logging.getLogger(__name__)


class Continued(NamedTuple):
    """`module` is a copy. `knows` are the places, in `rows.classes`, of the classes that the run has trained."""

    module: nn.Module
    rows: Rows
    knows: tuple[int, ...]


def continued(module: nn.Module, rows: Rows, earlier: Predictor, *, source: str) -> Continued:
    """`rows` are those of the new sample. They take the run's scaling, since its weights were learnt with that."""
    old, state = earlier.rows, state_dict(earlier)
    if (form := _form(rows)) != _form(old):
        raise UserError(f"{source} was trained on {_form(old)}, and the sample has {form}. Read it in the same way.")
    places = {name.casefold(): place for place, name in enumerate(old.classes)}
    sources = [places.get(name.casefold()) for name in rows.classes]
    if sources != list(range(len(old.classes))):
        with taking_rows(module, rows):
            head = find_head(module, example_batch(rows, 2, None)[0])
        if not (head and rows.classes and len(state.get(head.bias, ())) == len(old.classes)):
            raise UserError(
                f"The classes differ from those of {source}: {', '.join(old.classes[:20])}. To change them, the model "
                "must end in a trainable nn.Linear with a bias. Otherwise name the same ones with --classes."
            )
        if dropped := [name for place, name in enumerate(old.classes) if place not in sources]:
            log.warning("The model will no longer know these classes of %s: %s.", source, ", ".join(dropped[:20]))
        for name in (head.weight, head.bias):  # a new class starts as the mean of the old, so it is never predicted
            mean = state[name].mean(axis=0)
            state[name] = np.stack([mean if place is None else state[name][place] for place in sources])
    own = module.state_dict()
    for name in own.keys() & {tensor.name for tensor in earlier.bundle.manifest.frozen if tensor.int8}:
        exact = own[name].numpy()  # the module's, if the run only rounded them: rounding twice would add up
        if exact.shape == state[name].shape and np.linalg.norm(exact - state[name]) < 0.1 * np.linalg.norm(exact):
            state[name] = exact
    scaling = {name: getattr(old, name) for name in ("mean", "std", "target_mean", "target_std", "divided")}
    return Continued(
        module=loaded(module, state, fix=f"Give the model that {source} trained."),
        rows=replace(rows, **scaling),
        knows=tuple(place for place, found in enumerate(sources) if found is not None),
    )


def _form(rows: Rows) -> str:
    columns = f" of {', '.join(rows.columns.features).casefold()}" if rows.columns else ""
    task = " to reconstruct" if rows.reconstructs else ""
    if rows.binary and not rows.binary.own_loss:
        task = f" labelled {' or '.join(rows.binary.classes or '01').casefold()}"
    return f"{rows.dtype} rows {rows.shape}{columns}{task}"
