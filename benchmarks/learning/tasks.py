"""The tasks of the learning benchmark: their rows, validation rows and bundles."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.shared import datasets
from edgemapo.core.bundle import Bundle
from edgemapo.core.errors import check_known
from edgemapo.edge_client.data import Table
from edgemapo.edge_client.data.table import Array, grouped
from edgemapo.simulation.smartwatch import smartwatch

_VALIDATION_SHARE = 1 / 6


@dataclass(frozen=True)
class Task:
    """`options` go to `simulate`. With `classes`, the motion model is built with that many."""

    model: str
    rows: Callable[[], Table]
    options: dict[str, Any] = field(default_factory=dict)
    sweep: tuple[int, ...] = ()
    classes: int | None = None
    torch_initialised: bool = False
    most_held_out: int | None = None
    whiten: bool = False


_TEN = {"per_round": 10}
_IID = {"split": "iid", "devices": 20, "per_round": 5}
_SHARDS = {"split": "shards", "devices": 100, "shards": 2, "per_round": 10, "steps": 10, "schedule": "cosine"}
TASKS = {
    "shard": Task("mlp-200k", datasets.fashion_mnist, _SHARDS, sweep=(2033,)),
    "smartwatch": Task("motion", smartwatch, _TEN),
    "smartwatch-torch-init": Task("motion", smartwatch, _TEN, classes=7, torch_initialised=True),
    "uci-har": Task("motion", datasets.uci_har, _TEN, classes=6),
    "uci-har-torch-init": Task("motion", datasets.uci_har, _TEN, classes=6, torch_initialised=True),
    "cifar-cnn": Task("cifar-cnn", partial(datasets.cifar10, rows=12_000), _IID, most_held_out=1000),
    **{
        model: Task(model, datasets.DATA_SETS[datasets.FOR_TASK[model]], options, most_held_out=held_out)
        for model, options, held_out in (
            ("cnn-11k", _IID, 1000),
            ("cnn-1.7m", _IID, 500),
            ("mlp-27m", _IID, 500),
            ("resnet18", _IID, 500),
            ("shakespeare-lstm", {"per_round": 5}, 1000),
            ("transformer", {"per_round": 5}, 300),
        )
    },
}
WHITENED = "-whitened"  # after a task's name, for the same task with a bundle from `export --whiten`
TASKS |= {name + WHITENED: replace(task, whiten=True) for name, task in TASKS.items()}


def cache_folder() -> Path:
    return Path(os.environ.get("EDGEMAPO_CACHE") or Path.home() / ".cache" / "edgemapo", "learning-1")


def _only(table: Table, rows: Array, is_test: Array) -> Table:
    owners = None if table.device is None else table.device[rows]
    return replace(table, x=table.x[rows], y=table.y[rows], is_test=is_test[rows], device=owners)


def for_validation(table: Table) -> Table:
    """The training rows alone, holding out the last sixth of each owner's rows of each class.

    The last, because neighbouring windows of a recording overlap.
    """
    train = table.split()[0]
    groups = np.zeros(len(train), np.int64)
    for column in (table.device, table.y):
        if column is not None and len(column.shape) == 1:
            groups = groups * len(train) + np.unique(column[train], return_inverse=True)[1]
    held_out = np.zeros(len(table.x), bool)
    for rows in grouped(groups):
        held_out[train[rows[len(rows) - round(len(rows) * _VALIDATION_SHARE) :]]] = True
    return _only(table, train, held_out)


@lru_cache(maxsize=2)
def table_of(name: str, split: str) -> Table:
    """The task's rows, with either validation or test rows held out."""
    check_known(split, ("validation", "test"), "a split")
    task = TASKS[name]
    table = task.rows() if split == "test" else for_validation(task.rows())
    train, test = table.split()
    if not task.most_held_out:
        return table
    kept = np.random.default_rng(0).permutation(test)[: task.most_held_out]
    return _only(table, np.union1d(train, kept), np.isin(np.arange(len(table.x)), kept))


def bundle_path(name: str) -> Path:
    check_known(name, TASKS, "a task")
    return cache_folder() / f"{name}.bundle"


def bundle_of(name: str, *, again: bool = False) -> Bundle:
    """Exported once, unless `again`. Export sees neither test nor validation rows."""
    if (path := bundle_path(name)).exists() and not again:
        return Bundle(path)
    import torch

    from edgemapo.export.exporter import export
    from edgemapo.models.reference import motion

    task, table = TASKS[name], table_of(name, "validation")
    model: Any = task.model
    if task.classes:
        torch.manual_seed(0)
        model = motion(task.classes)
        for layer in model if task.torch_initialised else ():
            if hasattr(layer, "reset_parameters"):
                layer.reset_parameters()
    return export(
        model,
        path,
        data=_only(table, table.split()[0], np.zeros(len(table.x), bool)),
        sweep=task.sweep,
        whiten=task.whiten,
    )
