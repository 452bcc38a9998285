"""What the device's state machine needs from its surroundings."""

from collections.abc import Sequence
from typing import BinaryIO, Protocol

from ...core.bundle import Bundle
from ...core.errors import DeclinedError
from ...core.method.replay import Entry
from ...core.protocol.messages import Announcement, Health, Usage
from ...core.rows import Rows
from ..data.table import Dataset
from ..meters.meter import Activity
from ..trainer import Trainer


class LostBundleError(DeclinedError):
    """The bundle was whole when the run was joined, and is no longer."""


class Model(Protocol):
    """The global model as a device holds it."""

    round: int

    def digest(self) -> bytes: ...
    def apply(self, entries: Sequence[Entry]) -> None: ...
    def restore(self, round: int) -> None: ...
    def invalidate(self) -> None: ...


class Workspace(Protocol):
    """What a device has to work with: a real card and meter, or the simulator's."""

    def join(self, run: Announcement) -> tuple[Model, Trainer] | None:
        """None if the bundle must be fetched first."""

    def dataset(self, rows: Rows) -> Dataset:
        """This and `join` raise DeclinedError if the device cannot take part for now."""
        ...

    def health(self) -> Health | None: ...
    def begin_download(self, name: str) -> BinaryIO:
        """DeclinedError if there is no room for it."""
        ...

    def end_download(self, name: str) -> None: ...
    def switch(self, activity: Activity, catch_up_bytes: int = 0) -> None: ...
    def usage(self) -> Usage: ...
    def profile(self, bundle: Bundle) -> str: ...
