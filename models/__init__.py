"""The built-in tasks. Each model is an ordinary function that returns an nn.Module."""

from collections.abc import Callable
from typing import NamedTuple

from torch import nn

from ..core.rows import Rows
from . import reference, resnet, text


class Task(NamedTuple):
    """A model, and what its rows look like when export is given no sample data."""

    build: Callable[[], nn.Module]
    rows: Rows
    batch_rows: int = 32


_IMAGES = Rows((1, 28, 28), tuple("0123456789"))
_EXERCISES = ("PEN", "ABD", "FEL", "IR", "ER", "TRAP", "ROW")
CIFAR_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")

TASKS = {
    "cnn-11k": Task(reference.cnn_11k, _IMAGES),
    "mlp-200k": Task(reference.mlp_200k, _IMAGES),
    "cnn-1.7m": Task(reference.cnn_1_7m, _IMAGES),
    "mlp-27m": Task(reference.mlp_27m, _IMAGES),
    "motion": Task(reference.motion, Rows((6, 128), _EXERCISES)),
    "cifar-cnn": Task(reference.cifar_cnn, Rows((3, 32, 32), CIFAR_CLASSES)),
    "shakespeare-lstm": Task(text.ShakespeareLstm, Rows((text.CONTEXT,), text.VOCABULARY, "int64")),
    "transformer": Task(text.Transformer, Rows((text.CONTEXT,), text.VOCABULARY, "int64", (text.CONTEXT,))),
    "resnet18": Task(resnet.resnet18, Rows((3, 64, 64), CIFAR_CLASSES), batch_rows=16),
}
