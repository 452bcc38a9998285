"""Dealing one table's rows to simulated devices."""

from dataclasses import dataclass, replace

import numpy as np

from ..aggregator.rounds.roster import MAX_DEVICES
from ..core.errors import UserError, check_known
from ..core.mqtt.address import check_name
from ..edge_client.data.table import Array, Dataset, Table, grouped, squeezed

SPLITS = ("owner", "iid", "shards", "dirichlet")
_DEVICES, _SHARDS, _CONCENTRATION = 10, 2, 0.5


@dataclass(frozen=True)
class Split:
    """With no `kind`, rows go to their owners if the table names as many as `devices`, and otherwise at random."""

    kind: str | None = None
    devices: int | None = None
    shards: int | None = None
    concentration: float | None = None

    def __post_init__(self) -> None:
        if self.kind is not None:
            check_known(self.kind, SPLITS, "a split")
        for option, value, kind in (
            ("shards", self.shards, "shards"),
            ("concentration", self.concentration, "dirichlet"),
        ):
            if value is not None and self.kind != kind:
                raise UserError(f"--{option} belongs to another split. Add --split {kind}.")
            if value is not None and not 0 < value <= 1e6:
                raise UserError(f"--{option} is {value:g}. It must be above 0 and at most a million.")
        if self.devices is not None and self.devices > MAX_DEVICES:
            raise UserError(f"At most {MAX_DEVICES:,} devices can be simulated. Lower --devices.")

    def deal(self, table: Table, data: Dataset, seed: int) -> dict[str, Dataset]:
        """Each device's rows, by its name. No row goes to two devices."""
        owners = table.owners()
        by_owner = bool(owners) and self.devices in (None, len(owners))
        if self.kind == "owner" and not by_owner:
            fix = "Leave out --devices" if owners else "Add a `device` column, or choose another --split"
            raise UserError(f"{table.source} names {len(owners)} owners. {fix}.")
        if by_owner and self.kind in (None, "owner"):
            shares = {check_name(name): data.only(rows) for name, rows in owners.items()}
        else:
            train, test = self._parts(data, np.random.default_rng(seed))
            shares = {
                f"{number:0{len(str(len(train) - 1))}}": replace(data, train=rows[0], test=rows[1])
                for number, rows in enumerate(zip(train, test, strict=True))
            }
        for name, share in shares.items():
            if not len(share.train):
                raise UserError(f"Every row of {name} in {table.source} is held out. Clear is_test on some.")
        return shares

    def _parts(self, data: Dataset, random: np.random.Generator) -> tuple[list[Array], list[Array]]:
        count = _DEVICES if self.devices is None else self.devices
        if not 1 <= count <= len(data.train):
            raise UserError(f"{len(data.train)} training rows cannot be dealt to {count} devices. Change --devices.")
        train, test = random.permutation(data.train), random.permutation(data.test)
        if self.kind not in ("shards", "dirichlet"):
            return np.array_split(train, count), np.array_split(test, count)
        if not data.form or not data.form.tallied_classes or squeezed(data.form.target_shape):
            raise UserError(f"--split {self.kind} needs one class for each row. Use --split iid or owner.")
        labels = data.y[np.arange(len(data.y))].ravel().astype(np.int64)
        if self.kind == "shards":
            holders = _by_shards(labels[train], count, self.shards or _SHARDS, random)
        else:
            holders = _by_dirichlet(labels[train], count, self.concentration or _CONCENTRATION, random)
        followers = _following(labels[test], labels[train], holders)
        return _gathered(train, holders, count), _gathered(test, followers, count)


def _by_shards(labels: Array, devices: int, shards: int, random: np.random.Generator) -> Array:
    """The device (n,) of each row: rows sorted by label are cut into equal shards, and each device draws `shards`."""
    total = devices * shards
    if total > len(labels):
        raise UserError(f"{len(labels)} training rows cannot be cut into {total} shards. Lower --shards or --devices.")
    places = np.argsort(np.argsort(labels, kind="stable"))
    return random.permutation(total)[places * total // len(labels)] // shards


def _by_dirichlet(labels: Array, devices: int, concentration: float, random: np.random.Generator) -> Array:
    """The device (n,) of each row: each class is shared out in proportions drawn from Dirichlet(concentration)."""
    holders = np.empty(len(labels), np.int64)
    for rows in grouped(labels):
        holders[rows] = _apportioned(len(rows), random.dirichlet(np.full(devices, concentration)))
    # A device with no rows could not take part, so it takes one that is not another device's first.
    present, firsts = np.unique(holders, return_index=True)
    empty = np.setdiff1d(np.arange(devices), present)
    holders[np.delete(np.arange(len(labels)), firsts)[: len(empty)]] = empty
    return holders


def _following(labels: Array, train_labels: Array, holders: Array) -> Array:
    """The device of each held-out row: a class is shared as its training rows were. -1 if it has none."""
    followers = np.full(len(labels), -1)
    for label in np.intersect1d(labels, train_labels):
        rows = np.flatnonzero(labels == label)
        followers[rows] = _apportioned(len(rows), np.bincount(holders[train_labels == label]))
    return followers


def _apportioned(count: int, weights: Array) -> Array:
    """(count,) places in `weights`, each as often as its weight asks, to within one."""
    return np.searchsorted(np.cumsum(weights) / weights.sum(), (np.arange(count) + 0.5) / count)


def _gathered(rows: Array, holders: Array, devices: int) -> list[Array]:
    order = np.argsort(holders, kind="stable")
    return np.split(rows[order], np.searchsorted(holders[order], np.arange(devices)))[1:]
