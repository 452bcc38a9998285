"""One simulation over several seeds, with a process for each core."""

import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Unpack

from joblib import Parallel, cpu_count, delayed

from ..aggregator.setting_keywords import SettingKeywords
from ..core.errors import UserError
from ..core.files import PathLike
from ..edge_client.data.table import Table
from .network import AlterUpdate, Duration
from .simulator import AlterData, check_threads, simulate

MAX_REPEATS = 1000


class SimulationKeywords(SettingKeywords, total=False):
    """The keywords of `simulate` that `repeat` passes on. A test keeps the two in step."""

    label: str | None
    devices: int | None
    split: str | None
    shards: int | None
    concentration: float | None
    baselines: bool
    threads: int | None
    alter_data: AlterData | None
    alter_update: AlterUpdate | None
    duration_s: Duration | None
    test_data: PathLike | Table | None


def repeat(
    bundle: PathLike,
    data: PathLike | Table,
    out: PathLike,
    repeats: int,
    *,
    finished: Callable[[dict[str, Any]], None] = lambda _: None,
    **options: Unpack[SimulationKeywords],
) -> dict[str, Any]:
    """Run or resume `simulate` in `out`/seed-N for `repeats` seeds from `seed` up, on `threads` cores in all.

    Returns the reports by folder (`runs`) and their `summary`. `finished` hears of each report.
    """
    if "on_round" in options:
        raise UserError("Repeats run in other processes, which cannot call on_round. Use finished, or call simulate.")
    if not 1 <= repeats <= MAX_REPEATS:
        raise UserError(f"--repeats is {repeats}. It must be from 1 to {MAX_REPEATS}.")
    if any(not path.name.startswith(("seed-", ".")) for path in Path(out).glob("*")):
        raise UserError(f"{out} holds something other than repeats. Give a new or empty folder as --out.")
    cores = check_threads(options.get("threads")) or cpu_count()
    processes, first = min(cores, repeats), options.get("seed") or 0
    folders = {each: Path(out, f"seed-{each}") for each in range(first, first + repeats)}
    reports: Any = Parallel(processes, return_as="generator")(
        delayed(simulate)(bundle, data, folder, **{**options, "seed": each, "threads": cores // processes})
        for each, folder in folders.items()
    )
    runs = {}
    for folder, report in zip(folders.values(), reports, strict=True):
        runs[str(folder)] = report
        finished(report)
    return {"seeds": list(folders), "summary": summarise(list(runs.values())), "runs": runs}


def mean_and_spread(values: Sequence[float | None]) -> dict[str, float | None]:
    """The spread is the sample standard deviation. One unknown value makes both unknown."""
    known = [value for value in values if value is not None]
    whole = len(known) == len(values)
    return {
        "mean": statistics.fmean(known) if whole and known else None,
        "spread": statistics.stdev(known) if whole and len(known) > 1 else None,
    }


def summarise(reports: Sequence[dict[str, Any]]) -> dict[str, dict[str, dict[str, float | None]]]:
    """Each figure's mean and spread, for the federated model and for any baselines."""
    ways = {"federated": reports} | {
        way: [report["baselines"][way] for report in reports] for way in reports[0].get("baselines", ())
    }
    figures = ("accuracy", "worst_accuracy", "loss", "worst_loss", "variance", "worst_5_percent")
    summary = {
        way: {key: mean_and_spread([(each | each["fairness"])[key] for each in results]) for key in figures}
        for way, results in ways.items()
    }
    for key in ("test_accuracy", "test_loss", "bytes_up", "bytes_down"):
        summary["federated"][key] = mean_and_spread([report[key] for report in reports])
    return summary
