"""A device's own data, kept up to date between rounds."""

import logging

from ...core.errors import UserError
from ...core.files import PathLike
from ...core.rows import Rows
from .source import Source
from .table import Dataset, Table, prepare

log = logging.getLogger(__name__)


class LocalRows:
    """A device's data, read again whenever its files change."""

    def __init__(self, name: str, data: PathLike | Table) -> None:
        self._name, self._data = name, data
        self._source, self._rows = Source(data), None
        self._version: object = None
        self._dataset: Dataset | None = None

    @property
    def count(self) -> int | None:
        return self._dataset and len(self._dataset.train) + len(self._dataset.test)

    def dataset(self, rows: Rows) -> Dataset:
        if rows != self._rows:
            self._source, self._rows, self._dataset = Source(self._data, rows), rows, None
        version = self._source.version()
        if self._dataset is None or version != self._version:
            self._dataset = None  # never two copies
            self._dataset, self._version = self._read(rows), version
        return self._dataset

    def _read(self, rows: Rows) -> Dataset:
        table = self._source.read()
        data, owners = prepare(table, rows), table.owners()
        if self._name in owners:
            data = data.only(owners[self._name])
        elif len(owners) > 1:
            log.warning("No row of %s is owned by %s, so all rows are used.", table.source, self._name)
        if not len(data.train):
            raise UserError(f"Every row of {table.source} is held out. Add rows, or clear is_test on some.")
        return data
