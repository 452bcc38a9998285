"""The `simulate` command."""

import sys
from json import dumps
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from ...aggregator.reporting import wording
from ..display import progress, show_report
from ..options import BundlePath, Json, RunOut, TestData, with_settings


@with_settings
def simulate(
    bundle: BundlePath,
    data: Annotated[Path, typer.Option(metavar="FILE", help="Every device's rows: a file or a folder.")],
    out: RunOut,
    label: Annotated[str | None, typer.Option(metavar="COL", help="The CSV's label, if not the bundle's.")] = None,
    devices: Annotated[int | None, typer.Option(help="Deal the rows out to this many devices.")] = None,
    split: Annotated[str | None, typer.Option(help="How to deal them: owner, iid, shards or dirichlet.")] = None,
    shards: Annotated[int | None, typer.Option(help="Label shards for each device.", show_default="2")] = None,
    concentration: Annotated[
        float | None, typer.Option(help="Of the Dirichlet split; lower is more skewed.", show_default="0.5")
    ] = None,
    repeats: Annotated[int | None, typer.Option(help="Run this many seeds, each in RUN/seed-N.")] = None,
    baselines: Annotated[
        bool, typer.Option("--baselines", help="Also train each device alone, and all rows in one place.")
    ] = False,
    threads: Annotated[int | None, typer.Option(help="Cores to use.", show_default="all")] = None,
    test_data: TestData = None,
    json: Json = False,
    **settings: Any,
) -> None:
    """Run the same rounds in one process, with no broker."""
    from ...simulation.repeats import repeat, summarise
    from ...simulation.simulator import simulate

    options = settings | {"label": label, "test_data": test_data, "baselines": baselines, "threads": threads}
    options |= {"devices": devices, "split": split, "shards": shards, "concentration": concentration}
    if repeats is None:
        with progress() as watch:
            result = simulate(bundle, data, out, watch=watch, **options)
        show_report(result, json)
        if baselines and not json:
            _show_summary(summarise([result]), result["metric"])
        return
    result = repeat(bundle, data, out, repeats, finished=_say_finished, **options)
    if json:
        return print(dumps(result, indent=2))
    print(f"Mean ± standard deviation over {repeats} seed{'s' * (repeats > 1)}, on held-out rows.")
    _show_summary(result["summary"], next(iter(result["runs"].values()))["metric"])


def _say_finished(report: dict[str, Any]) -> None:
    metric = report["metric"]
    print(f"Seed {report['settings']['seed']}: {metric} {wording.score(report[metric], metric)}", file=sys.stderr)


def _show_summary(summary: dict[str, Any], metric: str) -> None:
    table = Table("Training", metric.capitalize(), "Worst 5%", "Worst device", box=box.SIMPLE_HEAD, pad_edge=False)
    for way, figures in summary.items():
        pairs = (figures[key] for key in (metric, "worst_5_percent", f"worst_{metric}"))
        cells = ([pair["mean"]] if pair["spread"] is None else pair.values() for pair in pairs)
        texts = (" ± ".join(wording.score(value, metric) for value in cell) for cell in cells)
        table.add_row(way.replace("_", " ").capitalize(), *texts)
    Console(highlight=False).print(table)
