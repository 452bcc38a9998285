"""Run the learning studies, and regenerate the tables of docs/results/learning.md and the plots in docs/results/plots.

Bundles and finished cells are kept under EDGEMAPO_CACHE, or ~/.cache/edgemapo. A cell is known by its settings and
its bundle, not by the code: after changing training give --again, and after changing export give --export.
benchmarks/shared/datasets.py says where the data comes from.
"""

import argparse
import json
import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from joblib import Parallel, cpu_count, delayed, parallel_config
from threadpoolctl import threadpool_limits

from benchmarks.learning.cells import Cell, Result, run_cell
from benchmarks.learning.studies import STUDIES, Method, Study
from benchmarks.learning.tables import (
    Row,
    best_rate,
    results_table,
    targets_table,
    tuning_table,
    write_plots,
    write_tables,
)
from benchmarks.learning.tasks import bundle_of, bundle_path
from edgemapo.core.errors import UserError
from edgemapo.edge_client.commands import as_command

__all__ = ["run_cell"]

_bundle = cache(bundle_of)


def _stored(cell: Cell) -> Result | None:
    if bundle_path(cell.task).exists() and (path := cell.path(_bundle(cell.task))).exists():
        return json.loads(path.read_text())
    return None


def _trials(study: Study, method: Method) -> dict[float, Cell]:
    settings = method.settings | {"rounds": study.tuning_rounds or method.rounds}
    return {
        rate: Cell(method.task, settings | {"rate": rate}, 0, "validation", method.fault, evaluations=10, last=3)
        for rate in method.rates
    }


def _tried(study: Study, method: Method) -> dict[float, Result]:
    return {rate: result for rate, cell in _trials(study, method).items() if (result := _stored(cell))}


def _tests(study: Study, method: Method, seeds: Iterable[int]) -> list[Cell]:
    """None until the method's whole grid has been tried."""
    if len(tried := _tried(study, method)) < len(method.rates):
        return []
    settings = method.settings | {"rounds": method.rounds} | ({"rate": best_rate(tried)} if tried else {})
    return [Cell(method.task, settings, seed, "test", method.fault, study.evaluations, study.last) for seed in seeds]


def _run(cells: Iterable[Cell], jobs: int, again: bool) -> None:
    """Lower seeds go first, so that an interrupted run has something in every row."""
    by_path = {cell.path(_bundle(cell.task)): cell for cell in sorted(cells, key=lambda cell: cell.seed)}
    wanted = {path: cell for path, cell in by_path.items() if again or not path.exists()}
    with threadpool_limits(1), parallel_config("loky", inner_max_num_threads=1):
        pool = Parallel(jobs, return_as="generator_unordered", batch_size=1)  # pyright: ignore[reportArgumentType]
        finished: Any = pool(delayed(cell.run_into)(path) for path, cell in wanted.items())
        for count, (path, result) in enumerate(finished, 1):
            print(f"{count}/{len(wanted)} {_described(wanted[path], result)}", flush=True)


def _described(cell: Cell, result: Result) -> str:
    settings = " ".join(f"{key}={value}" for key, value in cell.settings.items())
    head = f"{cell.task} {cell.split} seed={cell.seed} fault={cell.fault} {settings}"
    if result["diverged"]:
        return f"{head}: diverged"
    scores = ", ".join(f"{key} {result[key]:.1f}" for key in ("accuracy", "variance", "worst_5_percent", "cpu_s"))
    return f"{head}: {scores}, traffic {result['bytes'] / result['fedavg_bytes']:.2%}"


def _row(study: Study, method: Method) -> Row:
    results = list(filter(None, map(_stored, _tests(study, method, study.seeds))))
    sound = [result for result in results if not result["diverged"]]
    return Row(method, sound, _tried(study, method), diverged=len(results) - len(sound))


def write_docs(docs: Path, names: Iterable[str]) -> None:
    """A study with no cells at all keeps the tables that it has."""
    docs.mkdir(parents=True, exist_ok=True)
    for name in names:
        study = STUDIES[name]
        rows = [_row(study, method) for method in study.methods]
        if not any(row.results or row.diverged or row.trials for row in rows):
            continue
        tables = {name: results_table(study, rows)}
        if any(method.rates for method in study.methods):
            tables[f"{name}-tuning"] = tuning_table(study, rows)
        if name == "shard":
            tables["shard-targets"] = targets_table(rows)
            write_plots(docs / "plots", name, rows)
        write_tables(docs / "learning.md", tables)


def _measure(options: argparse.Namespace) -> None:
    chosen = [
        (study, method)
        for study in map(STUDIES.__getitem__, options.studies)
        for method in study.methods
        if not options.only or any(_matches(method, wanted) for wanted in options.only)
    ]
    if not chosen:
        raise UserError("--only matches nothing in those studies. benchmarks/learning/studies.py has the names.")
    for task in dict.fromkeys(method.task for _, method in chosen):
        bundle_of(task, again=options.export)
    _run((cell for pair in chosen for cell in _trials(*pair).values()), options.jobs, options.again)
    tests = (cell for study, method in chosen for cell in _tests(study, method, study.seeds))
    _run((cell for cell in tests if not options.seeds or cell.seed in options.seeds), options.jobs, options.again)


def _matches(method: Method, wanted: str) -> bool:
    return set(wanted.casefold().split("/")) <= {method.name.casefold(), method.task, method.fault}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--only", nargs="+", metavar="NAME", help="methods, tasks or faults, or such as fedavg/uci-har")
    parser.add_argument("--seeds", nargs="+", type=int, help="only these of each study's seeds")
    parser.add_argument("--jobs", type=int, default=cpu_count(), help="processes, of one thread each")
    parser.add_argument("--again", action="store_true", help="run the chosen cells even if they are cached")
    parser.add_argument("--export", action="store_true", help="export the chosen tasks' bundles again")
    parser.add_argument("--tables", action="store_true", help="run nothing; write the tables from the cache")
    parser.add_argument("--docs", type=Path, default=Path(__file__).parents[2] / "docs/results")
    parser.add_argument("--data-folder", type=Path)
    options = parser.parse_args(arguments)
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    if options.data_folder:
        os.environ["EDGEMAPO_DATA"] = str(options.data_folder)
    _bundle.cache_clear()
    with as_command():
        if not options.tables:
            _measure(options)
        write_docs(options.docs, options.studies)


if __name__ == "__main__":
    main()
