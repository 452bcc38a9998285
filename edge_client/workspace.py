"""What a real device gives the protocol to work with: its card, its rows and its meter."""

import logging

from ..core.errors import UserError
from ..core.messages import Announcement
from .data import Dataset, Table, prepare
from .meter import Meter
from .state import Replica, StateFolder
from .trainer import Trainer

log = logging.getLogger(__name__)


class LocalWorkspace:
    def __init__(self, name: str, table: Table, state: StateFolder, meter: Meter, threads: int) -> None:
        self._name, self._table, self._state, self._meter, self._threads = name, table, state, meter, threads
        self._run: int | None = None
        self.begin_download, self.end_download, self.usage = (
            state.begin_download,
            state.end_download,
            meter.usage,
        )

    def join(self, run: Announcement) -> tuple[Replica, Trainer, Dataset] | None:
        if self._run not in (None, run.run):
            self._meter.restart()
        self._run = run.run
        if (model := self._state.join(run)) is None:
            return None
        data, owners = prepare(self._table, model.bundle.manifest.rows), self._table.owners()
        if self._name in owners:
            data = data.only(owners[self._name])
        elif len(owners) > 1:
            log.warning("No row of %s is owned by %s, so all rows are used.", self._table.source, self._name)
        if not len(data.train):
            raise UserError(f"Every row of {self._table.source} is held out. Clear is_test on some.")
        return model, Trainer(model.bundle, run.layout, model.weights, self._threads), data
