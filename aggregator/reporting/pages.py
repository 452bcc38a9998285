"""The report as one HTML file. Run as a program, this prints one run's figures for the dashboard."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from markupsafe import Markup

from ...core.files import PathLike
from ...core.outputs import check_output, contains
from ..report import compare
from . import plots
from .spreadsheet import text_file
from .templating import render
from .wording import briefly_named

_MOST_PROFILES, _MOST_ROWS = 4, 1000


def write_html(runs: Sequence[PathLike], path: PathLike, *, target: float | None = None) -> None:
    """A page that needs no other file and runs no script. `target` is as for `compare`."""
    check_output(Path(path), "a report", lambda file: contains(file, " · edgemapo</title>".encode()))
    with text_file(path) as file:
        comparison = briefly_named(compare(runs, target=target))
        figures = Markup(figures_html(comparison))
        file.write(render("page.html", title=", ".join(comparison["runs"]), figures=figures, live=None))


def figures_html(comparison: dict[str, Any]) -> str:
    with plots.drawing():
        curves = list(plots.curves(comparison["runs"], comparison["metric"]))
        runs = [_section(name, result) for name, result in comparison["runs"].items()]
    return render("figures.html", comparison=comparison, curves=curves, runs=runs, most_rows=_MOST_ROWS)


def _section(name: str, result: dict[str, Any]) -> dict[str, Any]:
    profiles = result["memory"]["profiles"]
    well_formed = [device for device in sorted(profiles, reverse=True) if profiles[device]]
    by_board = {result["devices"].get(device, {}).get("board"): device for device in well_formed}
    shown = sorted(by_board.values())[:_MOST_PROFILES]
    return {
        "name": name,
        "result": result,
        "plots": [*plots.by_device(result), plots.memory_claim(result["memory"])],
        "profiles": [
            (device, list(plots.profile(device, profiles[device]["cases"])), profiles[device]["verdicts"])
            for device in shown
        ],
        "malformed": [device for device, profile in profiles.items() if not profile],
    }


if __name__ == "__main__":
    sys.stdout.buffer.write(figures_html(compare(sys.argv[1:])).encode())
