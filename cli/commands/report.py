"""The `report` command."""

from pathlib import Path
from typing import Annotated

import typer

from ...core.errors import UserError
from ..display.reports import show_comparison, show_report
from ..options import (
    Json,
)


def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="A run's folder, or several to compare.")],
    json: Json = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a self-contained page with plots.")] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a row for each device and round.")] = None,
    target: Annotated[float | None, typer.Option(help="Give the cost to reach this accuracy, such as 0.9.")] = None,
) -> None:
    """Show a run's accuracy, fairness and costs, or several runs side by side."""
    from ... import compare, report
    from ...aggregator.reporting.spreadsheet import write_csv

    if sum(map(bool, (json, html, csv))) > 1:
        raise UserError("--json, --html and --csv are different outputs. Give one at a time.")
    if csv and target is not None:
        raise UserError("The CSV has every round, so --target does nothing to it. Leave it out, or use --json.")
    if html:
        from ...aggregator.reporting.pages import write_html

        write_html(runs, html, target=target)
        print(f"Wrote {html}.")
    elif csv:
        write_csv(runs, csv)
        print(f"Wrote {csv}.")
    elif len(runs) > 1 or target is not None:
        show_comparison(compare(runs, target=target), json)
    else:
        show_report(report(runs[0]), json)
