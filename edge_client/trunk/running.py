"""Rows through a bundle's trunk."""

import numpy as np

from ...core.bundle import TRUNK, Bundle
from ..data.table import Array
from ..engine.onnx import TrunkGraph


class Trunk:
    """It takes one row at a time, so it needs little memory, and a row's features never depend on other rows."""

    def __init__(self, bundle: Bundle, threads: int = 1) -> None:
        self._graph = TrunkGraph(bundle.graph("onnx", TRUNK), bundle.trunk_weights(), threads)

    def __call__(self, x: Array) -> Array:
        """(n, features) from rows as the model takes them."""
        return np.concatenate([self._graph([row[None]])[0] for row in x])
