"""Takes a fleet through the runs of a plan, and keeps a ledger from which the same call resumes."""

import dataclasses
import json
import logging
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...core.errors import DivergedError, UserError
from ...core.files import PathLike, lock_folder, read_record, write_file
from ..fleet.folder import Fleet
from ..round_record import OnRound, check_on_round
from ..rounds.course import Aggregator
from ..serve import serve
from ..settings import Settings
from ..store.database import DATABASE, read_run
from .plan import Plan, Run, read_plan
from .results import WARM_UP, Outcome, results, run_folder
from .tables import write_tables

log = logging.getLogger(__name__)

FORMAT = 1
LEDGER = "experiment.json"
_REMIND_S = 30.0


@dataclass(frozen=True)
class ExperimentLedger:
    """`outcomes` has each run that has begun, in the order in which they last ran."""

    bundle_sha256: str
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    format: int = FORMAT


def experiment(plan: PathLike, out: PathLike, *, fleet: PathLike, on_round: OnRound | None = None) -> dict[str, Any]:
    """Run whatever `out` still lacks of `plan`, write the tables there, and return the results.

    `on_round` is as in `serve`. Its record's `run` says which run of the plan the round belongs to.
    """
    check_on_round(on_round)
    grid, members, out = read_plan(plan), Fleet(fleet), Path(out)
    if (enrolled := len(members.names())) < grid.min_devices:
        raise UserError(
            f"{fleet} has {enrolled} devices, and the plan needs at least {grid.min_devices}. "
            "Add devices with `edgemapo flash`."
        )
    if not (out / LEDGER).exists() and any(each.name != "lock" for each in out.glob("[!.]*")):
        raise UserError(f"{out} holds other files and no experiment. Give a new or empty folder as --out.")
    out.mkdir(parents=True, exist_ok=True)
    with lock_folder(out, f"Another experiment is running in {out}. Stop it first."):
        ledger = _ledger(out, grid)

        def record(run: Run, outcome: Outcome) -> None:
            ledger.outcomes.pop(run.name, None)
            ledger.outcomes[run.name] = outcome
            write_file(out / LEDGER, json.dumps(dataclasses.asdict(ledger), indent=1))

        # A run of no rounds hands out the bundle, so that no method is charged for it, and finds who is there.
        warm_up = Run(WARM_UP, "warm-up", Settings(rounds=0, pace=0.0, layout=_lightest_layout(grid)))
        present = set[str]()
        for index, run in enumerate((warm_up, *grid.runs)):
            folder, outcome = run_folder(out, run.name), ledger.outcomes.get(run.name)
            if not outcome or outcome.status not in ("finished", "diverged"):
                log.info("Run %d of %d: %s, seed %d.", index, len(grid.runs), run.method, run.settings.seed)
                resumed = bool(outcome and outcome.status == "running" and _rounds(folder))
                record(run, Outcome("running", resumed=resumed))
                awaited = present.intersection(members.names()) or set(members.names())
                outcome = _carry_out(grid, run, folder, members, awaited, on_round)
                record(run, dataclasses.replace(outcome, resumed=resumed))
            with read_run(folder) as store:
                present |= store.answers.participants()
        found = results(grid, out, ledger.outcomes)
        write_tables(found, out)
        return found


def _lightest_layout(plan: Plan) -> str:
    layouts = sorted({run.settings.layout for run in plan.runs})
    return min(layouts, key=lambda name: sum(plan.bundle.manifest.memory(name).values()))


def _rounds(folder: Path) -> int:
    try:
        with read_run(folder) as store:
            return store.round
    except UserError:  # stopped before its store was made
        return 0


def _ledger(out: Path, plan: Plan) -> ExperimentLedger:
    """A plan may grow, but must still hold every run that has trained."""
    sha256 = plan.bundle.sha256.hex()
    if not (out / LEDGER).exists():
        return ExperimentLedger(sha256)
    ledger = read_record(ExperimentLedger, out / LEDGER, "Restore it from a copy, or give a new --out.")
    if ledger.bundle_sha256 != sha256:
        raise UserError(f"{out} holds an experiment on another bundle. Restore that bundle, or give a new --out.")
    planned = {WARM_UP, *(run.name for run in plan.runs)}
    for name in [name for name in ledger.outcomes if name not in planned]:
        if not _rounds(run_folder(out, name)):
            del ledger.outcomes[name]
            continue
        with read_run(run_folder(out, name)) as store:
            old = vars(dataclasses.replace(store.settings, min_devices=0))
        nearest = min(
            ([key for key, value in vars(run.settings).items() if value != old[key]] for run in plan.runs), key=len
        )
        raise UserError(
            f"The plan has changed: {out} holds a run with {', '.join(f'{key} {old[key]}' for key in nearest)}, "
            f"which the plan no longer has ({name}). Put that back, or give a new --out."
        )
    return ledger


class _TooFewError(Exception):
    def __init__(self, ready: int, declined: str) -> None:
        self.ready, self.declined = ready, declined


class _RollCall:
    """An `on_tick` that says who is awaited while a run gathers, and raises once a new one has waited `wait_s`."""

    def __init__(self, plan: Plan, awaited: set[str]) -> None:
        self._plan, self._awaited, self._over = plan, awaited, False
        self._began = self._said = time.monotonic()

    def __call__(self, aggregator: Aggregator) -> None:
        board, now = aggregator.switchboard, time.monotonic()
        self._over = self._over or bool(board.exchange or aggregator.done)
        if self._over:
            return
        ready = board.names("ready")
        missing = ", ".join(sorted(self._awaited.difference(ready))[:20])
        if now - self._began >= self._plan.wait_s and not aggregator.history.round:
            declined = "; ".join(f"{name}: {board.members[name].reason}" for name in board.names("declined")[:5])
            if declined or len(ready) >= self._plan.min_devices:
                log.warning("Waited %g s in vain for %s.", self._plan.wait_s, missing)
                raise _TooFewError(len(ready), declined)
        if now - self._said >= _REMIND_S:
            self._said = now
            log.info("Still waiting for %s.", missing or "more devices")


def _carry_out(
    plan: Plan, run: Run, folder: Path, fleet: Fleet, awaited: set[str], on_round: OnRound | None
) -> Outcome:
    wanted = max(len(awaited), plan.min_devices)
    settings = vars(run.settings).copy()
    if run.name == WARM_UP and (folder / DATABASE).exists():
        del settings["layout"]  # it keeps the one that it began with, even if the plan has gained a lighter one
    while True:
        try:
            chosen: dict[str, Any] = settings | {"min_devices": wanted}
            serve(
                plan.bundle.path,
                folder,
                fleet=fleet.folder,
                on_round=on_round,
                on_tick=_RollCall(plan, awaited),
                **chosen,
            )
            return Outcome("finished")
        except _TooFewError as few:
            if few.ready < plan.min_devices:
                return Outcome("declined", few.declined)
            wanted = few.ready
        except DivergedError as error:
            log.warning("%s", error)
            return Outcome("diverged", str(error).partition(". ")[0])
