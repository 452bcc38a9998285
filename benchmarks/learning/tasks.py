"""The tasks of the learning benchmark: their rows, validation rows and bundles."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from benchmarks.shared import datasets
from edgemapo.core.bundle import Bundle
from edgemapo.core.errors import check_known
from edgemapo.edge_client.data import Table
from edgemapo.edge_client.data.table import Array, Dataset, grouped, prepare
from edgemapo.export.exporter import export
from edgemapo.models.reference import cnn_11k, mlp_200k, motion
from edgemapo.simulation.smartwatch import smartwatch

_VALIDATION_SHARE = 1 / 6


@dataclass(frozen=True)
class Task:
    """`model` is a built-in name, or builds a module. `options` go to `simulate`, and `exporting` to `export`.

    A model that is `trained` has first had that many steps of SGD on all the training rows.
    """

    model: str | Callable[[], nn.Module]
    rows: Callable[[], Table]
    options: dict[str, Any] = field(default_factory=dict)
    exporting: dict[str, Any] = field(default_factory=dict)
    most_held_out: int | None = None
    trained: int = 0


def _torch_initialised() -> nn.Module:
    model = motion()
    for layer in model:
        if isinstance(layer, nn.Linear | nn.Conv1d):
            layer.reset_parameters()
    return model


def _regressor() -> nn.Module:
    return nn.Sequential(nn.Linear(8, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 1))


def _scaled_smartwatch(factor: float) -> Table:
    return replace(table := smartwatch(), x=np.asarray(table.x) * np.float32(factor))


_TEN = {"per_round": 10}
_IID = {"split": "iid", "devices": 20, "per_round": 5}
_DIRICHLET = _IID | {"split": "dirichlet", "concentration": 0.3}
_SHARDS = {"split": "shards", "devices": 100, "shards": 2, "per_round": 10, "steps": 10, "schedule": "cosine"}
_CIFAR = partial(datasets.cifar10, rows=24_000)  # of which 20,000 are for training
SIZES = (16, 200, 800, 13_000, 53_000)  # of B for the motion model, whose usual k is 3,300 and whose d is 53,671
TASKS = {
    "shard": Task("mlp-200k", datasets.fashion_mnist, _SHARDS, {"sweep": [2033]}),
    "smartwatch": Task("motion", smartwatch, _TEN, {"sweep": SIZES}),
    "uci-har": Task(partial(motion, 6), datasets.uci_har, _TEN),
    "cifar-iid": Task("cifar-cnn", _CIFAR, _IID, {"sweep": [72_000]}, most_held_out=2000),
    "cifar-dirichlet": Task("cifar-cnn", _CIFAR, _DIRICHLET, most_held_out=2000),
    "air-quality": Task(_regressor, datasets.air_quality, {"per_round": 5}, {"scale": True}),
    "smartwatch-torch-init": Task(_torch_initialised, smartwatch, _TEN),
    "smartwatch-times-0.01": Task(motion, partial(_scaled_smartwatch, 0.01), _TEN),
    "smartwatch-times-100": Task(motion, partial(_scaled_smartwatch, 100), _TEN),
    "smartwatch-trained": Task(motion, smartwatch, _TEN, trained=1500),
    "shard-trained": Task(mlp_200k, datasets.fashion_mnist, _SHARDS, trained=6000),
    "cnn-11k-trained": Task(cnn_11k, datasets.fashion_mnist, _DIRICHLET, most_held_out=2000, trained=2000),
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


def cache_folder() -> Path:
    return Path(os.environ.get("EDGEMAPO_CACHE") or Path.home() / ".cache" / "edgemapo", "learning-2")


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
        if column is not None and len(column.shape) == 1 and column.dtype.kind != "f":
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
    task, table = TASKS[name], table_of(name, "validation")
    sample = _only(table, table.split()[0], np.zeros(len(table.x), bool))
    torch.manual_seed(0)
    model = task.model if isinstance(task.model, str) else task.model()
    write = partial(export, model, path, data=sample, **{"sweep": []} | task.exporting)
    if isinstance(model, nn.Module) and task.trained:
        _train(model, prepare(sample, write().manifest.rows), task.trained)
    return write()


def _train(model: nn.Module, data: Dataset, steps: int) -> None:
    """Until it is about as good as it can be, which is when more training can most easily harm it."""
    assert data.form
    optimiser = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    x, y = np.empty((32, *data.form.shape), np.float32), np.empty(32, np.int64)
    for rows in np.random.default_rng(0).choice(data.train, (steps, 32)):
        data.fill(rows, x, y)
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(torch.from_numpy(x)), torch.from_numpy(y)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 2.0)
        optimiser.step()
        decay.step()
