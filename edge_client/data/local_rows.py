"""A device's own data, kept up to date between rounds."""

import logging
from collections.abc import Callable
from dataclasses import replace

from ...core.errors import UserError
from ...core.files import PathLike
from ...core.notices import notice, warn
from ...core.rows import Rows
from .cache import Cache
from .held_out.rows import RowSplitter
from .source import Source
from .table import Dataset, Table, fitted, prepare

log = logging.getLogger(__name__)


class LocalRows:
    """A device's data, read again whenever its files change."""

    def __init__(self, name: str, data: PathLike | Table) -> None:
        self._name, self._data = name, data
        self._source, self._rows = Source(data), None
        self._version: object = None
        self._dataset: Dataset | None = None
        self._tokenizer: Callable[[], bytes] | None = None
        self.use_cache(Cache())

    def use_cache(self, cache: Cache) -> None:
        self._cache, self._rows = cache, None

    def use_tokenizer(self, tokenizer: Callable[[], bytes]) -> None:
        """For texts, give the bundle's method of that name."""
        self._tokenizer = tokenizer

    @property
    def count(self) -> int | None:
        return self._dataset and len(self._dataset.train) + len(self._dataset.test)

    def dataset(self, rows: Rows) -> Dataset:
        if rows != self._rows or self._cache.is_lost:
            self._source = Source(self._data, rows, cache=self._cache, tokenizer=self._tokenizer)
            self._rows, self._dataset = rows, None
            self._splitter, self._cache.is_lost = RowSplitter(self._cache), False
        version = self._source.version()
        if self._dataset is None or version != self._version:
            self._dataset = None  # never two copies
            self._dataset, self._version = self._read(rows), version
        return self._dataset

    def _read(self, rows: Rows) -> Dataset:
        table = fitted(self._source.read(), rows)  # before the split, which may warn of lesser things
        data = prepare(self._splitter.split(table), rows)
        owners, which = table.distinct_owners()
        if self._name in owners and len(owners) > 1:
            is_own = which == owners.index(self._name)
            data = replace(data, train=data.train[is_own[data.train]], test=data.test[is_own[data.test]])
        elif len(owners) > 1:
            warn(
                log,
                notice("no own rows"),
                "No row of %s is owned by %s, so all rows are used.",
                table.source,
                self._name,
            )
        if not len(data.train):
            raise UserError(
                f"Every row of {table.source} is held out. Add rows, or clear is_test on some.",
                notice=notice("no rows"),
            )
        return data
