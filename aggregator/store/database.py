"""A run's folder: `run.sqlite`, a copy of the bundle, and checkpoints of the weights."""

import dataclasses
import os
import secrets
import shutil
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from ...core import VERSION
from ...core.bundle import Bundle
from ...core.errors import UserError
from ...core.files import PathLike, file_sha256, lock_folder, replacing
from ...core.outputs import RUN_BUNDLE, RUN_DATABASE
from ..settings import Settings, resolve
from . import schema
from .resuming import record_choices
from .tables.answers import Answers
from .tables.connection import RunConnection
from .tables.device_rounds import DeviceRound, device_rounds
from .tables.devices import Devices
from .tables.energy import EnergyReadings, SourceTotal
from .tables.events import Events
from .tables.facts import RunFacts
from .tables.rounds import Log, Rounds
from .tables.scores import Scores
from .thinning import Thinner

DATABASE, BUNDLE = RUN_DATABASE, RUN_BUNDLE
_MOST_JOURNAL_BYTES = 8 << 20  # what it shrinks back to after a large transaction


class Store:
    """A run, from `read_run` or `write_run`. Writes gather in one transaction until `commit`."""

    def __init__(self, folder: Path, db: RunConnection) -> None:
        self.folder, self._db = folder, db
        self.facts = RunFacts(db)
        self.rounds = Rounds(db)
        self.log = Log(db)
        self.answers = Answers(db)
        self.scores = Scores(db)
        self.energy = EnergyReadings(db)
        self.devices = Devices(db)
        self.events = Events(db)

    def commit(self) -> None:
        self._db.commit()

    @property
    def round(self) -> int:
        """How many rounds have been committed."""
        latest = self.rounds.latest()
        return latest.round if latest else 0

    @cached_property
    def bundle(self) -> Bundle:
        """The log means nothing with any other bundle than the one that the run began with."""
        path = self.folder / BUNDLE
        if not path.is_file() or file_sha256(path).hex() != self.facts.bundle_sha256:
            raise UserError(
                f"{path} is missing or has been replaced. Put back the bundle that the run began with, "
                f"whose SHA-256 is {self.facts.bundle_sha256}."
            )
        return Bundle(path)

    @property
    def settings(self) -> Settings:
        return Settings(**self.facts.settings or {})

    @settings.setter
    def settings(self, settings: Settings) -> None:
        self.facts.settings = dataclasses.asdict(settings)

    def device_rounds(self, energy_sources: Iterable[SourceTotal]) -> Iterator[DeviceRound]:
        """In the order of round and device. Only energy from `energy_sources` is counted."""
        return device_rounds(self._db, energy_sources)

    def thinner(self) -> Thinner:
        return Thinner(self._db, first_stride=self.settings.evaluate_every or 1)


@contextmanager
def _connected(folder: Path, *, upgrade_to: int, address: str | Path | None = None) -> Iterator[RunConnection]:
    try:
        with closing(
            sqlite3.connect(address or folder / DATABASE, factory=RunConnection, uri=isinstance(address, str))
        ) as db:
            if schema.stored_format(db) > schema.FORMAT:
                raise UserError(f"{folder} was written by a newer edgemapo. Upgrade to open it.")
            schema.upgrade(db, to=upgrade_to)
            yield db
    except sqlite3.DatabaseError as error:
        raise UserError(
            f"Cannot use {folder / DATABASE}: {error}. Check the free space and the file; "
            "the same command then resumes from the last committed round."
        ) from None


@contextmanager
def _readable(database: Path) -> Iterator[str | Path]:
    """Where to open a database that is only to be read. SQLite wants to write beside it even then."""
    if os.access(database, os.W_OK) and os.access(database.parent, os.W_OK):
        yield database
    elif Path(f"{database}-shm").exists():  # someone else may be writing, and has made all that a reader needs
        yield f"{database.absolute().as_uri()}?mode=ro"
    else:
        with tempfile.TemporaryDirectory(prefix="edgemapo-") as aside:
            for path in database.parent.glob(f"{DATABASE}*"):
                shutil.copyfile(path, Path(aside, path.name))
            yield Path(aside, DATABASE)


@contextmanager
def read_run(run: PathLike) -> Iterator[Store]:
    """One consistent view, even while an aggregator writes."""
    missing = UserError(f"{run} holds no run. Give the folder that --out named.")
    if not Path(run, DATABASE).is_file():
        raise missing
    with (
        _readable(Path(run, DATABASE)) as address,
        _connected(Path(run), upgrade_to=schema.READABLE_FORMAT, address=address) as db,
    ):
        store = Store(Path(run), db)
        db.execute("BEGIN")
        if not schema.stored_format(db) or not store.facts.run_id:
            raise missing
        yield store


@contextmanager
def write_run(
    run: PathLike,
    bundle: Bundle,
    chosen: dict[str, Any],
    *,
    simulated: bool = False,
    inputs: Mapping[str, str] | None = None,
    until: str | None = None,
) -> Iterator[Store]:
    """Begin a run, or resume the one in the folder. `inputs` and `until` are as in `record_choices`."""
    folder = Path(run)
    if not (folder / DATABASE).exists():
        resolve(bundle, chosen)  # refuse bad settings before anything is written
        if any(path.name != "lock" and not path.name.startswith(".") for path in folder.glob("*")):
            raise UserError(f"{folder} holds other files and no run. Give a new or empty folder as --out.")
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        stack.enter_context(lock_folder(folder, f"Another aggregator is running {folder}. Stop it first."))
        db = stack.enter_context(_connected(folder, upgrade_to=schema.FORMAT))
        db.execute("PRAGMA journal_mode = WAL")
        db.execute(f"PRAGMA journal_size_limit = {_MOST_JOURNAL_BYTES}")
        # A simulation that loses its last rounds to a power cut can repeat them; a fleet has heard of them.
        db.execute(f"PRAGMA synchronous = {'NORMAL' if simulated else 'FULL'}")
        if not schema.stored_format(db):
            schema.create(db)
        store = Store(folder, db)
        if not store.facts.run_id:
            with bundle.path.open("rb") as source, replacing(folder / BUNDLE) as copy:
                shutil.copyfileobj(source, copy)
            store.facts.run_id = 1 + secrets.randbelow(2**32 - 1)
            store.facts.bundle_sha256 = bundle.sha256.hex()
            store.facts.simulated = simulated
            store.facts.version = VERSION
        if store.facts.bundle_sha256 != bundle.sha256.hex():
            raise UserError(
                f"{folder} holds a run of another bundle. Resume it with {folder / BUNDLE}, or give a new --out."
            )
        if store.facts.simulated != simulated:
            kind = "a simulation" if store.facts.simulated else "a run of real devices"
            raise UserError(f"{folder} holds {kind}. Give a new --out.")
        record_choices(store, resolve(bundle, chosen, store.facts.settings), inputs or {}, until=until)
        if not store.round:  # a resumed run stays as it was if the caller goes on to refuse something
            store.commit()
        yield store
