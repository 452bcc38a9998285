"""Leaves each layer of a user's module in the mode, training or evaluation, that it had."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn


@contextmanager
def restoring_modes(module: nn.Module) -> Iterator[None]:
    modes = {layer: layer.training for layer in module.modules()}
    try:
        yield
    finally:
        for layer, was_training in modes.items():
            layer.training = was_training
