"""The `experiment` command."""

from json import dumps
from pathlib import Path
from typing import Annotated

import typer

from ..display.progress import progress
from ..options import Json


def experiment(
    plan: Annotated[Path, typer.Argument(metavar="PLAN", help="A TOML grid: bundle, presets, k, seeds, any setting.")],
    fleet: Annotated[Path, typer.Option(metavar="DIR", help="The fleet to run on.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the runs and the tables. An existing one is resumed.")],
    json: Json = False,
) -> None:
    """Run a grid of runs on the fleet, unattended, and tabulate them by method and board."""
    from ... import experiment
    from ...aggregator.experiment.tables import markdown

    with progress() as on_round:
        results = experiment(plan, out, fleet=fleet, on_round=on_round)
    print(dumps(results, indent=2) if json else f"{markdown(results)}\nThe tables are in {out}.")
