"""The `simulate` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ..display.progress import progress
from ..display.reports import show_finished_seed, show_repeats, show_report, show_summary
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
    from ... import repeat, simulate
    from ...simulation.repeats import summarise

    options = settings | {"label": label, "test_data": test_data, "baselines": baselines, "threads": threads}
    options |= {"devices": devices, "split": split, "shards": shards, "concentration": concentration}
    if repeats is None:
        with progress() as on_round:
            result = simulate(bundle, data, out, on_round=on_round, **options)
        show_report(result, json)
        if baselines and not json:
            show_summary(summarise([result]), result["metric"])
        return
    show_repeats(repeat(bundle, data, out, repeats, finished=show_finished_seed, **options), json)
