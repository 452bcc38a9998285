"""Misbehaving devices, and one with a rare class, as `simulate`'s hooks. Devices must be named by number."""

from dataclasses import dataclass, replace

import numpy as np

from edgemapo.core import codec
from edgemapo.core.errors import check_known
from edgemapo.core.layout import Layout
from edgemapo.core.messages import Update
from edgemapo.edge_client.data import Dataset, Table

FAULTS = ("none", "huge update", "false loss", "false rows", "shuffled labels", "rare class")
RARE_CLASS, RARE_ROWS = 1, 300
EXAGGERATION, FALSE_LOSS = 1000, 100.0


@dataclass(frozen=True)
class Fault:
    """Every tenth device misbehaves. With "rare class" none does, and device 0 alone holds that class."""

    kind: str
    layout: Layout
    coding: codec.Coding
    table: Table
    seed: int

    def __post_init__(self) -> None:
        check_known(self.kind, FAULTS, "a fault")

    def _afflicts(self, name: str, kind: str) -> bool:
        return self.kind == kind and int(name) % 10 == 0

    def dealt(self) -> Table:
        """The rare class is kept out of the deal by holding it out."""
        if self.kind != "rare class":
            return self.table
        return replace(self.table, is_test=self.table.is_test | np.equal(self.table.y[:], RARE_CLASS))

    def data(self, name: str, data: Dataset) -> Dataset:
        if self._afflicts(name, "shuffled labels"):  # across the whole table, so they are random over all classes
            y, random = np.array(data.y), np.random.default_rng([self.seed, int(name)])
            y[data.train] = random.choice(y, len(data.train))
            return replace(data, y=y)
        if self.kind == "rare class" and int(name) == 0:
            train = self.table.split()[0]
            return replace(data, train=np.append(data.train, train[data.y[train] == RARE_CLASS][:RARE_ROWS]))
        return data

    def update(self, name: str, update: Update) -> Update:
        if self._afflicts(name, "huge update"):
            huge = {key: EXAGGERATION * codec.decode(coded, self.layout) for key, coded in update.vectors.items()}
            coded = {
                key: codec.encode(b, self.layout, self.coding, name, update.stamp.round) for key, b in huge.items()
            }
            return replace(update, vectors=coded)
        if self._afflicts(name, "false loss"):
            return replace(update, loss=FALSE_LOSS, loss_before=FALSE_LOSS)
        if self._afflicts(name, "false rows"):
            return replace(update, rows=EXAGGERATION * update.rows)
        return update
