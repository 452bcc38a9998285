"""What both sides are given: one model, its initial weights, and the same rows for each device."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from edgemapo.edge_client.data import Table
from edgemapo.edge_client.data.table import as_text
from edgemapo.export.exporter import export
from edgemapo.models import TASKS

STEPS, DEVICES, DEVICE_ROWS = 10, 2, 1000


@dataclass(frozen=True)
class Case:
    task: str
    rounds: int
    folder: Path
    bundle: Path
    weights: Path
    data: dict[str, Path]


def prepare(task: str, table: Table, rounds: int, folder: Path, engines: Collection[str]) -> Case:
    folder.mkdir()
    data = {f"device-{index}": folder / f"device-{index}.npz" for index in range(DEVICES)}
    case = Case(task, rounds, folder, folder / "model.bundle", folder / "initial.npz", data)
    export(task, case.bundle, seed=0, engines=engines)
    torch.manual_seed(0)
    np.savez(case.weights, *(value.numpy() for value in TASKS[task].build().state_dict().values()))
    chosen = np.random.default_rng(0).permutation(len(table.x))[: DEVICES * DEVICE_ROWS]
    for path, rows in zip(data.values(), np.array_split(chosen, DEVICES), strict=True):
        y = table.y[rows]
        numbers = np.reshape([TASKS[task].rows.classes.index(label) for label in as_text(y.ravel())], y.shape)
        np.savez(path, x=table.x[rows], y=y, numbers=numbers, is_test=np.arange(len(rows)) % 5 == 0)
    return case
