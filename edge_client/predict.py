"""Predicting with the model that a device holds. Nothing here writes or locks, so the client can keep running."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.bundle import PREDICT, Bundle
from ..core.errors import UserError
from ..core.files import PathLike
from ..core.method.seeds import Floats
from .data.inputs import NamedArrays
from .data.table import Array, check_inputs, model_input
from .engine.loading import load_graph
from .state import DAMAGE, StoredModel, stored_rounds, stored_run

Given = ArrayLike | Mapping[str, ArrayLike] | PathLike | Sequence[PathLike] | None
_ATTEMPTS = 5


def _each(x: Any, kind: Any) -> list[Any]:
    """`x` as a list, if it is one of `kind` or several."""
    if isinstance(x, kind):
        return [x]
    are_all = (
        isinstance(x, Collection)
        and not isinstance(x, Mapping)
        and getattr(x, "ndim", 1)
        and all(isinstance(each, kind) for each in x)
    )
    return list(x) if are_all else []


class Predictor:
    """The model as of `round`. It takes rows as the device stores them, and scales them as training did."""

    def __init__(self, bundle: Bundle, weights: Floats, round: int, *, engine: str = "onnx", threads: int = 1) -> None:
        self.bundle, self.weights, self.round = bundle, weights, round
        self.rows = bundle.manifest.rows
        self._tensors = bundle.graph_tensors(weights)
        self._graph = load_graph(bundle, PREDICT, threads, engine)
        self._tokenizer: Any = bundle.tokenizer() if self.rows.text else None  # loaded for the first text
        self._trunk = None
        if bundle.manifest.features:
            from .trunk.running import Trunk

            self._trunk = Trunk(bundle, threads)

    def __call__(self, x: Given = None, **inputs: ArrayLike) -> Array:
        """The output for rows (n, *rows.shape): class scores, or a regression's targets in their own units.

        A model with several inputs takes them by name, as a dict or as keywords. A model of text also takes
        strings, and one of sound the paths of WAV files: one, or a list.
        """
        output = self._output(self._scaled(x, inputs))
        if self.rows.target_mean:
            return output * np.array(self.rows.target_std, np.float32) + np.array(self.rows.target_mean, np.float32)
        return output

    def labels(self, x: Given = None, **inputs: ArrayLike) -> Array:
        """The name of the likeliest class of each row or, for next-token models and masks, of each position.

        A multi-label model gives 0s and 1s, shaped as its y.
        """
        if binary := self.rows.binary:
            decisions = binary.decisions(self(x, **inputs))
            is_single = decisions.size == len(decisions)
            return np.array(binary.classes or ("0", "1"))[decisions.ravel()] if is_single else decisions
        if not self.rows.classes:
            raise UserError("This model has no classes. Call it to get its output.")
        scores = self(x, **inputs)
        return np.array(self.rows.classes)[scores.argmax(axis=self.rows.class_axis(scores.shape))]

    def anomaly_scores(self, x: ArrayLike) -> Array:
        """(n,) each row's mean squared reconstruction error, in scaled units. An unusual row scores high."""
        if not self.rows.reconstructs:
            raise UserError("This model does not reconstruct its input. Export one with --task reconstruction.")
        scaled = self._scaled(x, {})
        return np.square(self._output(scaled).reshape(scaled.shape) - scaled).reshape(len(scaled), -1).mean(axis=1)

    def _scaled(self, x: Given, inputs: Mapping[str, ArrayLike]) -> Array:
        scaled = model_input(self._as_rows(x, inputs), self.rows)
        if not np.isfinite(scaled).all():
            raise UserError("x holds NaN or infinity. Fill or remove such rows.")
        return scaled

    def _output(self, scaled: Array) -> Array:
        features = (self._trunk(row[None]) if self._trunk else row[None] for row in scaled)
        return np.concatenate([np.array(self._graph([*self._tensors, row])[0]) for row in features])

    def _as_rows(self, x: Any, inputs: Mapping[str, ArrayLike]) -> Array:
        if self.rows.sound and (paths := _each(x, str | os.PathLike)):
            from .data.media.sounds import read_sound

            x = np.stack([read_sound(path, self.rows.shape, rate_hz=self.rows.sound.rate_hz) for path in paths])
        if not self.rows.inputs:
            return self._checked(x)
        if self._tokenizer and (texts := _each(x, str)):
            x = self._encoded(texts)
        if isinstance(x, Mapping):
            inputs = {**x, **inputs}
        elif x is not None:
            inputs = {self.rows.inputs[0].name: x, **inputs}
        named = NamedArrays(inputs, "the call").arranged(self.rows.inputs)
        check_inputs(named, self.rows, "the call")
        return self._checked(named[np.arange(len(named))].astype(self.rows.dtype))

    def _encoded(self, texts: list[str]) -> dict[str, Array]:
        from .data.media.tokenizing import Encoded, Tokenizer

        if isinstance(self._tokenizer, bytes):
            self._tokenizer = Tokenizer(self._tokenizer)
        encoded = Encoded(self.rows.inputs)
        for text in texts:
            encoded.add(*self._tokenizer.encode(text))
        return encoded.by_input()

    def _checked(self, x: Any) -> Array:
        given, shape = np.ascontiguousarray(x), self.rows.shape
        if not given.size or [n for n in given.shape[1:] if n != 1] != [n for n in shape if n != 1]:
            wanted = ", ".join(map(str, shape))
            raise UserError(f"x has shape {given.shape}, and the model takes (n, {wanted}). For one row, give [row].")
        if given.dtype.kind not in ("iu" if self.rows.dtype == "int64" else "fiub"):
            raise UserError(f"x holds {given.dtype}, and the model takes {self.rows.dtype}. Convert it.")
        if (tokens := self.rows.tokens) and not 0 <= given.min() <= given.max() < tokens:
            raise UserError(f"x holds a token outside 0 to {tokens - 1}. Encode it as the training data was.")
        return given.reshape(len(given), *shape)


def current_model(state: PathLike, *, engine: str = "onnx", threads: int = 1) -> Predictor:
    """The latest model in a client's state folder. It is a copy: call again to follow later rounds."""
    folder, cause = Path(state), "it keeps changing"
    for _ in range(_ATTEMPTS):
        if not (run := stored_run(folder)):
            raise UserError(f"{folder} holds no model. Give a client's --state folder, once it has joined a run.")
        rounds = stored_rounds(folder, run)
        try:
            (model := StoredModel(folder, run)).read()
            # While these stay the same, the client has only appended entries.
            if (stored_run(folder), stored_rounds(folder, run)) == (run, rounds):
                bundle = Bundle(model.bundle.path)
                return Predictor(bundle, model.weights, model.round, engine=engine, threads=threads)
        except DAMAGE as error:
            cause = repr(error)
    raise UserError(f"Cannot read the model in {folder}: {cause}. Let the client join a run, which mends it.")
