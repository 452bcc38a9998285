"""What a real device gives the protocol to work with: its card, its rows and its meter."""

import dataclasses
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ...core.bundle import Bundle
from ...core.errors import DeclinedError, UserError
from ...core.files import write_file
from ...core.notices import in_public
from ...core.protocol.messages import Announcement, Health
from ...core.rows import Rows
from ..data.cache import Cache
from ..data.local_rows import LocalRows
from ..data.table import Dataset
from ..engine.loading import check_graph
from ..meters.meter import Meter
from ..state import Replica, StateFolder, stored_run
from ..trainer import Trainer
from .health import Journal
from .kit import Options
from .limits import Comfort, check_memory

CACHE_FOLDER = "rows-cache"


class NewRun(BaseException):
    """Raised in a process that serves one run only, when another is announced."""


class LocalWorkspace:
    def __init__(
        self,
        rows: LocalRows,
        state: StateFolder,
        meter: Meter,
        options: Options,
        *,
        journal: Journal | None = None,
        unattended: bool = False,
        one_run: bool = False,
        on_step: Callable[[], None] = lambda: None,
    ) -> None:
        """An `unattended` device has nobody to read an error, so it tells the aggregator and waits for a fix."""
        self._rows, self._state, self._meter, self._options, self._journal = rows, state, meter, options, journal
        self._unattended, self._one_run, self._on_step = unattended, one_run, on_step
        self._comfort = Comfort(options)
        self._run: int | None = None
        self._cache = Cache()
        self._inherited_run = inherited_run(state.folder)
        self.begin_download, self.end_download = state.begin_download, state.end_download
        self.switch, self.usage = meter.switch, meter.usage

    def join(self, run: Announcement) -> tuple[Replica, Trainer] | None:
        if self._run not in (None, run.run):
            if self._one_run:
                raise NewRun
            self._meter.restart()
        if self._run != run.run:
            inherited = run.run if run.run == self._inherited_run else None
            self._cache = Cache(self._state.folder / CACHE_FOLDER, on_progress=self._on_step, inherited_run=inherited)
            self._rows.use_cache(self._cache)
        self._run = run.run
        check_memory(run.memory_bytes, self._options.memory_budget_mib)
        try:
            if (model := self._state.join(run)) is None:
                return None
            check_graph(model.bundle, run.layout, self._options.engine)
            self._rows.use_tokenizer(model.bundle.tokenizer)
        except UserError as error:
            raise self._for_whoever_can_act(error) from None
        return model, Trainer(
            model.bundle,
            run.layout,
            model.weights,
            self._options.threads,
            self._on_step,
            self._options.engine,
            cache=self._cache,
        )

    def dataset(self, rows: Rows) -> Dataset:
        try:
            data = self._rows.dataset(rows)
        except (UserError, OSError) as error:
            raise self._for_whoever_can_act(error) from None
        self._unattended = True  # from here on, a file that is being replaced must not end the process
        if self._meter.sensors:
            self._comfort.check(self._meter.sensors.condition())
        return data

    def health(self) -> Health | None:
        source = self._meter.energy.source if self._meter.energy else None
        return self._journal and dataclasses.replace(self._journal.health(self._rows.count), energy_source=source)

    def profile(self, bundle: Bundle) -> str:
        from ..profile.measuring import profile

        # No `model` is given, so nothing that the aggregator names is run: at most a built-in model.
        budget_mib = self._options.memory_budget_mib
        return json.dumps(profile(bundle.path, memory_budget_mib=budget_mib, on_wait=self._on_step, explain=in_public))

    def _for_whoever_can_act(self, error: Exception) -> Exception:
        return DeclinedError(str(error)) if self._unattended else error


def inherited_run(state: Path) -> int | None:
    """The run, if any, that the folder held when a client first kept a record of held-out rows there."""
    note = state / CACHE_FOLDER / "begun.json"
    with suppress(OSError, ValueError, KeyError, TypeError):
        return json.loads(note.read_bytes())["during_run"]
    run = stored.run if (stored := stored_run(state)) else None
    with suppress(OSError):
        note.parent.mkdir(mode=0o700, exist_ok=True)
        write_file(note, json.dumps({"format": 1, "during_run": run}))
    return run
