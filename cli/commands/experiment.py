"""The `experiment` command."""

from json import dumps
from pathlib import Path
from typing import Annotated

import typer

from ..display import progress
from ..options import Json


def experiment(
    plan: Annotated[Path, typer.Argument(metavar="PLAN", help="A TOML grid: bundle, presets, k, seeds, any setting.")],
    fleet: Annotated[Path, typer.Option(metavar="DIR", help="The fleet to run on.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the runs and the tables. An existing one is resumed.")],
    json: Json = False,
) -> None:
    """Run a grid of runs on the fleet, unattended, and tabulate them by method and board."""
    from ...aggregator.experiment.running import experiment
    from ...aggregator.experiment.tables import markdown

    with progress() as watch:
        results = experiment(plan, out, fleet=fleet, watch=watch)
    print(dumps(results, indent=2) if json else f"{markdown(results)}\nThe tables are in {out}.")
