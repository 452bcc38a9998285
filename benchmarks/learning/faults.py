"""Misbehaving, slow and absent devices, and honest but unusual ones, as `simulate`'s hooks."""

import math
import random
from dataclasses import dataclass, field, replace

import numpy as np

from edgemapo.core.errors import check_known
from edgemapo.core.method import codec
from edgemapo.core.method.layout import Layout
from edgemapo.core.protocol.messages import Answer, Update
from edgemapo.edge_client.data import Table
from edgemapo.edge_client.data.table import Dataset

FAULTS = (
    "none",
    "huge update",
    "false loss",
    "false rows",
    "shuffled labels",
    "rare class",
    "late joiner",
    "other orientation",
    "slow",
    "slow and dropouts",
)
SLOW_EVERY, SLOWDOWN, DROPOUT = 5, 10, 0.3
RARE_CLASS, RARE_ROWS = 1, 300
LATE_ROUND = 7
EXAGGERATION, FALSE_LOSS = 1000, 100.0


@dataclass(frozen=True)
class Fault:
    """Every tenth device misbehaves, or every fifth is slow. With "rare class", device 0 alone holds that class.

    For all but slowness and dropouts, devices must be named by number.
    """

    kind: str
    layout: Layout
    coding: codec.Coding
    table: Table
    seed: int
    names: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        check_known(self.kind, FAULTS, "a fault")

    def _afflicts(self, name: str, kind: str) -> bool:
        return self.kind == kind and int(name) % 10 == 0

    def dealt(self) -> Table:
        """The rare class is kept out of the deal by holding it out."""
        if self.kind != "rare class":
            return self.table
        return replace(self.table, is_test=self.table.is_test | np.equal(self.table.y[:], RARE_CLASS))

    @property
    def fifth(self) -> list[str]:
        """The devices that are slow, if any are. Each seed has others."""
        return sorted(self.names)[self.seed % SLOW_EVERY :: SLOW_EVERY]

    @property
    def odd_one(self) -> str:
        """The device that has the rare class, joins late, or wears its watch turned. Each seed turns another's."""
        names = sorted(self.names)
        return names[0 if self.kind == "rare class" else self.seed % len(names)]

    def duration_s(self, name: str, answer: Answer) -> float:
        """A step, or an evaluation, takes a usual device a second."""
        if not isinstance(answer, Update):
            steps = 1
        elif (self.kind == "late joiner" and name == self.odd_one and answer.stamp.round < LATE_ROUND) or (
            "dropouts" in self.kind and self._lot(name, answer) < DROPOUT
        ):
            return math.inf
        else:
            steps = answer.steps
        return steps * (SLOWDOWN if "slow" in self.kind and name in self.fifth else 1)

    def _lot(self, name: str, answer: Answer) -> float:
        return random.Random(f"{self.seed}/{name}/{answer.stamp.round}/{answer.stamp.attempt}").random()

    def data(self, name: str, data: Dataset) -> Dataset:
        self.names.append(name)
        if self._afflicts(name, "shuffled labels"):  # across the whole table, so they are random over all classes
            y, dice = np.array(data.y), np.random.default_rng([self.seed, int(name)])
            y[data.train] = dice.choice(y, len(data.train))
            return replace(data, y=y)
        if self.kind == "other orientation" and len(self.names) == 1 + self.seed:  # devices are met in name order
            return replace(data, x=np.asarray(data.x)[:, [1, 2, 0, 4, 5, 3]])  # x, y, z become y, z, x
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
