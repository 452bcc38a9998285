"""The built-in tasks. Each model is an ordinary function that returns an nn.Module."""

from collections.abc import Callable
from typing import NamedTuple

from torch import nn

from . import reference


class Task(NamedTuple):
    """A model, and what its rows look like when export is given no sample data."""

    build: Callable[[], nn.Module]
    shape: tuple[int, ...]
    classes: tuple[str, ...]


_DIGITS = tuple("0123456789")
_EXERCISES = ("PEN", "ABD", "FEL", "IR", "ER", "TRAP", "ROW")

TASKS = {
    "cnn-11k": Task(reference.cnn_11k, (1, 28, 28), _DIGITS),
    "mlp-200k": Task(reference.mlp_200k, (1, 28, 28), _DIGITS),
    "cnn-1.7m": Task(reference.cnn_1_7m, (1, 28, 28), _DIGITS),
    "mlp-27m": Task(reference.mlp_27m, (1, 28, 28), _DIGITS),
    "motion": Task(reference.motion, (6, 128), _EXERCISES),
}
