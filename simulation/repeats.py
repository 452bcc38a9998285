"""One simulation over several seeds, with a process for each core."""

import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from joblib import Parallel, cpu_count, delayed

from ..core.errors import UserError
from ..core.files import PathLike
from ..edge_client.data.table import Table
from .simulator import check_threads, simulate

MAX_REPEATS = 1000


def repeat(
    bundle: PathLike,
    data: PathLike | Table,
    out: PathLike,
    repeats: int,
    *,
    seed: int | None = None,
    threads: int | None = None,
    finished: Callable[[dict[str, Any]], None] = lambda _: None,
    **options: Any,
) -> dict[str, Any]:
    """Run or resume `simulate` in `out`/seed-N for `repeats` seeds from `seed` up, on `threads` cores in all.

    Returns the reports by folder (`runs`) and their `summary`. `finished` hears of each report.
    """
    if not 1 <= repeats <= MAX_REPEATS:
        raise UserError(f"--repeats is {repeats}. It must be from 1 to {MAX_REPEATS}.")
    if any(not path.name.startswith(("seed-", ".")) for path in Path(out).glob("*")):
        raise UserError(f"{out} holds something other than repeats. Give a new or empty folder as --out.")
    cores = check_threads(threads) or cpu_count()
    processes, first = min(cores, repeats), seed or 0
    folders = {each: Path(out, f"seed-{each}") for each in range(first, first + repeats)}
    reports: Any = Parallel(processes, return_as="generator")(
        delayed(simulate)(bundle, data, folder, seed=each, threads=cores // processes, **options)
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
