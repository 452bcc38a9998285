"""What is amiss in a device's present data, kept so that every run hears of it."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from ..core import notices
from ..core.errors import DeclinedError
from ..core.protocol.messages import MOST_NOTICES, Notice
from .data.table import Dataset


class Findings:
    def __init__(self) -> None:
        self._dataset: weakref.ref[Dataset] | None = None
        self._notices: dict[object, Notice] = {}

    @property
    def notices(self) -> tuple[Notice, ...]:
        return tuple(self._notices.values())[:MOST_NOTICES]

    def now_using(self, dataset: Dataset) -> None:
        """What was found in other data no longer holds."""
        if not self._dataset or self._dataset() is not dataset:
            self._dataset, self._notices = weakref.ref(dataset), {}

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Keep what the readers warn of, and blame the data for an obstacle that has no notice."""
        with notices.collecting() as found:
            try:
                yield
            except DeclinedError as error:
                error.notice = notices.notice_of(error, otherwise="unusable data")
                raise
        for notice in filter(notices.concerns_data, map(notices.checked, found)):
            self._notices[notices.subject(notice)] = notice
