"""How both servers put each round's model aside, and how both are scored. It runs in either environment."""

import time
from collections.abc import Collection
from pathlib import Path

import numpy as np
import torch

from edgemapo.models import TASKS

TASK = "motion"


def kept_path(folder: Path, round: int) -> Path:
    return folder / f"round-{round}.npz"


def keep(folder: Path, round: int, weights: np.ndarray) -> None:
    """Save `weights` (d,) with the time, on a clock that all processes share."""
    np.savez(aside := folder / "aside.npz", held_at=time.monotonic(), weights=weights)
    aside.rename(kept_path(folder, round))


class Judge:
    """Scores on the devices' held-out rows, pooled."""

    def __init__(self, data: Collection[Path]) -> None:
        files = [dict(np.load(path)) for path in data]
        self._x, self._y = (
            torch.from_numpy(np.concatenate([file[name][file["is_test"]] for file in files]))
            for name in ("x", "numbers")
        )
        self._module = TASKS[TASK].build().eval()

    @torch.no_grad()
    def accuracy(self, weights: np.ndarray) -> float:
        torch.nn.utils.vector_to_parameters(torch.from_numpy(weights), self._module.parameters())
        return (self._module(self._x).argmax(1) == self._y).double().mean().item()
