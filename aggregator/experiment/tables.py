"""An experiment's results as CSV, Markdown and LaTeX. In each, a device's text stays text."""

import csv
import io
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ...core.files import write_file
from ..reporting.spreadsheet import cell
from ..reporting.wording import STAGE_NAMES

Results = dict[str, Any]


class Group(NamedTuple):
    """What the figures of one row share."""

    method: str
    board: str | None = None
    energy_source: str | None = None
    estimated: bool | None = None
    stage: str | None = None


class Column(NamedTuple):
    heading: str
    scale: float = 1
    decimals: int = 1


class ResultTable(NamedTuple):
    """The first `labels` columns are text, and the rest are figures."""

    title: str
    labels: int
    headings: list[str]
    rows: list[list[str]]


_FLEET = {
    "accuracy": Column("Accuracy (%)", 100),
    "worst_accuracy": Column("Worst device (%)", 100),
    "macro_f1": Column("Macro-F1 (%)", 100),
    "loss": Column("Loss", decimals=3),
}
_BOARD = {
    "accuracy": Column("Accuracy (%)", 100),
    "peak_rss_bytes": Column("Peak RSS (MiB)", 2**-20),
    "cpu_s": Column("CPU (s)", decimals=2),
    "throttled_share": Column("Devices throttled (%)", 100, 0),
}
_TRAFFIC = {"bytes_up": Column("Up (kB)", 1e-3), "bytes_down": Column("Down (kB)", 1e-3)}
_TRAINING = {"bytes_up": Column("Training up (kB)", 1e-3), "bytes_down": Column("Training down (kB)", 1e-3)}
_ENERGY = {
    "energy_joules": Column("Total (J)"),
    "energy_above_idle_joules": Column("Above idle (J)"),
    "energy_metered_s": Column("Metered (s)"),
}
_VERDICTS = {True: "yes", False: "NO", None: "unknown"}
_LATEX = {
    **{each: rf"\{each}" for each in "#$%&_{}"},
    **{each: f"{{{each}}}" for each in "[]*-`'"},  # bare, these make ligatures or extend the \\ before them
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}


def _spread(figure: dict[str, Any] | None, column: Column, finished: int) -> str:
    if not figure or figure["mean"] is None:
        return "unknown"
    text = " ± ".join(
        f"{figure[key] * column.scale:.{column.decimals}f}" for key in ("mean", "sd") if figure[key] is not None
    )
    return text if figure["runs"] == finished else f"{text} (n={figure['runs']})"


def _tables(results: Results) -> list[ResultTable]:
    methods = {each["method"]: each for each in results["methods"]}
    groups: dict[Group, dict[str, Any]] = {}
    for each in results["figures"] + results["stage_figures"]:
        groups.setdefault(Group._make(each.get(name) for name in Group._fields), {})[each["figure"]] = each

    def cells(key: Group, columns: dict[str, Column]) -> list[str]:
        figures, finished = groups.get(key, {}), methods[key.method]["finished"]
        return [_spread(figures.get(name), column, finished) for name, column in columns.items()]

    def table(title: str, labels: list[str], columns: dict[str, Column], rows: list[list[str]]) -> ResultTable:
        return ResultTable(title, len(labels), [*labels, *(column.heading for column in columns.values())], rows)

    by_method, by_board, by_source, other_traffic, other_energy = [], [], [], [], []
    for name, method in methods.items():
        checks = _VERDICTS[method["cohorts_matched"]], _VERDICTS[method["fresh_processes"]]
        runs = f"{method['finished']} of {method['planned']}"
        by_method.append([name, runs, *checks, *cells(Group(name), _FLEET)])
    for key in groups:
        name, board, source, estimated, stage = key
        stage_name = STAGE_NAMES[stage] if stage else "Whole run"
        kind = {True: "estimated", False: "measured", None: "unknown"}[estimated]
        if source is not None and stage == "training":
            by_source.append([name, board, kind, source, *cells(key, _ENERGY)])
        elif source is not None and estimated is not None:
            other_energy.append([name, board, kind, source, stage_name, *cells(key, _ENERGY)])
        elif source is None and stage == "training":
            devices = str(groups[Group(name, board)]["bytes_up"]["devices"])
            by_board.append([name, board, devices, *cells(Group(name, board), _BOARD), *cells(key, _TRAINING)])
        elif source is None and board is not None:
            other_traffic.append([name, board, stage_name, *cells(key, _TRAFFIC)])
    meter = ["Method", "Board", "Kind", "Source"]
    tables = [
        table("By method", ["Method", "Finished", "Cohorts matched", "Fresh processes"], _FLEET, by_method),
        table("By method and board, per device and run", ["Method", "Board", "Devices"], _BOARD | _TRAINING, by_board),
        table("Energy of training, per device and run", meter, _ENERGY, by_source),
        table("Other bytes, per device and run", ["Method", "Board", "Stage"], _TRAFFIC, other_traffic),
    ]
    if other_energy:
        tables.append(table("Other energy, per device and run", [*meter, "Stage"], _ENERGY, other_energy))
    return tables


def _remarks(results: Results) -> list[str]:
    settings = ", ".join(f"{name}={value}" for name, value in results["shared_settings"].items())
    versions = ", ".join(results["device_versions"]) or "unknown"
    return [
        "Figures are the mean ± the sample standard deviation over seeds, of finished runs only.",
        "Training covers the time in which rounds were under way. CPU time and peak RSS are of the whole run.",
        *results["notes"],
        f"Model {results['model']}, bundle {results['bundle_sha256'][:16]}.",
        f"edgemapo {', '.join(results['aggregator_versions'])} on the aggregator, and {versions} on devices.",
        f"Settings of every run: {settings}.",
    ]


def _escaped(text: str, escape: Callable[[str], str]) -> str:
    return "".join(escape(each) if each.isprintable() else " " for each in text)


def _markdown_text(text: str) -> str:
    text = _escaped(text, lambda each: f"\\{each}" if each in "\\`*_[]<>|&~$#@" else each)
    return re.sub(r"(?i):(?=//)|(?<=www)\.", r"\\\g<0>", text)  # bare addresses would become links


def _latex_text(text: str) -> str:
    """pdfLaTeX stops at a character that it lacks, so all but ASCII are given by number."""
    return _escaped(text, lambda each: _LATEX.get(each) or (each if each.isascii() else f"(U+{ord(each):04X})"))


def markdown(results: Results) -> str:
    lines = []
    for title, labels, headings, rows in _tables(results):
        rule = ["---"] * labels + ["--:"] * (len(headings) - labels)
        body = [f"| {' | '.join(map(_markdown_text, row))} |" for row in (headings, rule, *rows)]
        lines += [f"## {title}", "", *body, ""]
    return "\n".join([*lines, "## Notes", "", *(f"- {_markdown_text(each)}" for each in _remarks(results)), ""])


def latex(results: Results) -> str:
    """A fragment to \\input, which needs no package."""
    lines = []
    for title, labels, headings, rows in _tables(results):
        head, *body = (" & ".join(map(_latex_text, row)) + r" \\" for row in (headings, *rows))
        columns = "l" * labels + "r" * (len(headings) - labels)
        lines += [r"\begin{table}[ht]", r"\centering\scriptsize", rf"\caption{{{title}}}"]
        lines += [rf"\begin{{tabular}}{{{columns}}}", r"\hline", head, r"\hline", *body, r"\hline"]
        lines += [r"\end{tabular}", r"\end{table}", ""]
    items = (rf"\item {_latex_text(each)}" for each in _remarks(results))
    return "\n".join([*lines, r"\begin{itemize}", *items, r"\end{itemize}", ""])


def _csv(rows: list[dict[str, Any]]) -> str:
    writer = csv.writer(text := io.StringIO())
    writer.writerows([*([list(rows[0])] if rows else []), *(map(cell, row.values()) for row in rows)])
    return text.getvalue()


def write_tables(results: Results, out: Path) -> None:
    methods = {each["method"]: each for each in results["methods"]}
    runs = [
        {key: " ".join(value) if isinstance(value, list) else value for key, value in run.items() if key != "settings"}
        | {f"setting_{name}": value for name, value in run["settings"].items()}
        for run in results["runs"]
    ]
    for name, figures in (("results.csv", results["figures"]), ("stages.csv", results["stage_figures"])):
        write_file(out / name, _csv([each | methods[each["method"]] for each in figures]))
    write_file(out / "runs.csv", _csv(runs))
    write_file(out / "results.md", markdown(results))
    write_file(out / "results.tex", latex(results))
    write_file(out / "results.json", json.dumps(results, indent=1))
