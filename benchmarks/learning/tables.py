"""The learning benchmark's tables and plots, from whichever cells have finished."""

import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.learning.cells import Result
from benchmarks.learning.studies import FEDAVG, TARGETS, Method, Study
from edgemapo.aggregator.reporting.plots import drawing
from edgemapo.aggregator.reporting.wording import traffic
from edgemapo.core.files import write_file
from edgemapo.simulation.repeats import mean_and_spread


class Row(NamedTuple):
    """`results` has one for each seed that ran without diverging, and `trials` one for each rate tried."""

    method: Method
    results: list[Result]
    trials: dict[float, Result]
    diverged: int = 0

    def spent(self, costs: Result) -> float:
        """FedAvg is charged one model each way for each sampled device, and the others what was counted."""
        return costs["fedavg_bytes" if self.method.name == FEDAVG else "bytes"]

    @property
    def sound(self) -> bool:
        return bool(self.results)

    def mean(self, figure: Callable[[Result], float]) -> float:
        return statistics.fmean(map(figure, self.results))

    def score(self, key: str, digits: int = 1) -> str:
        pair = mean_and_spread([result[key] for result in self.results])
        return " ± ".join(f"{value:.{digits}f}" for value in pair.values() if value is not None)

    def share(self, spent: Callable[[Result], float]) -> str:
        if self.method.name == FEDAVG:
            return "100%"
        return f"{100 * self.mean(lambda result: spent(result) / result['fedavg_bytes']):.2f}%"

    def curve(self) -> list[Result]:
        """The mean over seeds at each evaluation."""
        return [
            {key: statistics.fmean(point[key] for point in points) for key in ("round", "accuracy", "cpu_s")}
            | {"bytes": statistics.fmean(map(self.spent, points))}
            for points in zip(*(result["history"] for result in self.results), strict=True)
        ]

    def reaching(self, accuracy: float) -> Result | None:
        return next((point for point in self.curve() if point["accuracy"] >= accuracy - 1e-9), None)


def best_rate(trials: dict[float, Result]) -> float:
    return max(trials, key=lambda rate: trials[rate].get("accuracy", -1))


def _events(row: Row) -> str:
    counts = sum((Counter(result["events"]) for result in row.results), Counter())
    return ", ".join(f"{kind} {count / len(row.results):.1f}" for kind, count in sorted(counts.items())) or "none"


_LABELS: dict[str, Callable[[Row], str]] = {
    "Task": lambda row: row.method.task,
    "Fault": lambda row: row.method.fault,
}
_FIGURES: dict[str, Callable[[Row], str]] = {
    "Accuracy": lambda row: row.score("accuracy"),
    "Variance": lambda row: row.score("variance"),
    "Worst 5%": lambda row: row.score("worst_5_percent"),
    "Rare class": lambda row: row.score("rare_class"),
    "At first": lambda row: f"{row.mean(lambda result: result['first_accuracy']):.1f}",
    "Lowest": lambda row: f"{min(result['lowest_accuracy'] for result in row.results):.1f}",
    "Its weight": lambda row: row.score("its_weight", 2),
    "Its accuracy": lambda row: row.score("its_accuracy"),
    "First loss": lambda row: row.score("first_loss", 2),
    "Loss": lambda row: row.score("loss", 2),
    "Traffic": lambda row: traffic(round(row.mean(row.spent))),
    "Of FedAvg's": lambda row: row.share(row.spent),
    "With the bundle": lambda row: row.share(lambda result: result["bytes_with_bundle"]),
    "CPU s": lambda row: f"{row.mean(lambda result: result['cpu_s']):.0f}",
    "The fifth's rounds": lambda row: row.score("fifth_updates", 2),
    "The fifth's weight": lambda row: row.score("fifth_mean_weight", 2),
    "Devices that trained": lambda row: f"{row.mean(lambda result: result['trained']):,.0f}",
    "Down an update": lambda row: traffic(round(row.mean(lambda result: result["down_per_update"]))),
    "Round, s": lambda row: f"{row.mean(lambda result: result['round_s']):.0f}",
    "Events": _events,
}


def _markdown(headings: Sequence[str], lines: Iterable[Sequence[object]]) -> str:
    text = [f"| {' | '.join(map(str, line))} |" for line in (headings, *lines)]
    return "\n".join([text[0], "|---" * len(headings) + "|", *text[1:]])


def _rounds_to_fedavgs(row: Row, rows: list[Row]) -> str:
    """The first evaluation at which the mean over seeds has FedAvg's final accuracy on the same task."""
    peers = [each for each in rows if (each.method.name, each.method.task) == (FEDAVG, row.method.task) and each.sound]
    if not peers:
        return "unknown"
    point = row.reaching(peers[0].mean(lambda result: result["accuracy"]))
    return f"{point['round']:.0f}" if point else "not reached"


def results_table(study: Study, rows: list[Row]) -> str:
    measures = _FIGURES | {"Rounds to FedAvg's": lambda row: _rounds_to_fedavgs(row, rows)}
    labels, figures = ([name for name in study.columns if name in kind] for kind in (_LABELS, measures))

    def line(row: Row) -> list[object]:
        seeds = f"{len(row.results)} ({row.diverged} more diverged)" if row.diverged else len(row.results)
        why = ["diverged" if row.diverged else "not run"] + [""] * (len(figures) - 1)
        cells = [measures[name](row) for name in figures] if row.sound else why
        return [*(_LABELS[name](row) for name in labels), row.method.name, row.method.rounds, seeds, *cells]

    return _markdown([*labels, "Method", "Rounds", "Seeds", *figures], map(line, rows))


def tuning_table(study: Study, rows: list[Row]) -> str:
    def line(row: Row) -> list[object]:
        scores = {r: "diverged" if each["diverged"] else f"{each['accuracy']:.1f}" for r, each in row.trials.items()}
        grid = "; ".join(f"{rate:g}: {scores.get(rate, 'not run')}" for rate in row.method.rates)
        chosen = ""
        if len(row.trials) == len(row.method.rates):
            rate = best_rate(row.trials)
            at_edge = rate in (min(row.trials), max(row.trials))
            chosen = f"{rate:g} (edge of the grid)" if at_edge else f"{rate:g}"
        return [_LABELS["Task"](row), row.method.name, study.tuning_rounds or row.method.rounds, grid, chosen]

    headings = ["Task", "Method", "Rounds", "Rate: validation accuracy, one seed", "Chosen"]
    return _markdown(headings, (line(row) for row in rows if row.method.rates))


def targets_table(rows: list[Row]) -> str:
    """Costs at the first evaluation where the mean over seeds is as accurate as a target."""
    rows = [row for row in rows if row.sound]

    def costs(point: Result | None) -> str:
        return f"{point['round']:.0f} rounds, {point['cpu_s']:.0f} CPU s" if point else "not reached"

    lines = ([row.method.name, len(row.results), *(costs(row.reaching(each)) for each in TARGETS)] for row in rows)
    return _markdown(["Method", "Seeds", *(f"To {each}%" for each in TARGETS)], lines)


def write_tables(page: Path, tables: dict[str, str]) -> None:
    """Each goes between `<!-- NAME -->` and `<!-- /NAME -->`, which are added at the end if the page lacks them."""
    text = page.read_text() if page.exists() else "# Learning\n"
    for name, table in tables.items():
        block = f"<!-- {name} -->\n{table}\n<!-- /{name} -->"
        found = re.search(f"<!-- {name} -->.*?<!-- /{name} -->", text, re.DOTALL)
        text = text[: found.start()] + block + text[found.end() :] if found else f"{text}\n{block}\n"
    write_file(page, text)


def write_plots(folder: Path, name: str, rows: list[Row]) -> None:
    if not (curves := {row.method.name: row.curve() for row in rows if row.sound}):
        return
    folder.mkdir(parents=True, exist_ok=True)
    for key, file, label, scale in (
        ("round", "rounds", "Rounds", "linear"),
        ("bytes", "bytes", "The fleet's bytes, both ways, without the bundle", "log"),
    ):
        with drawing(), rc_context({"svg.hashsalt": name, "text.parse_math": True}):
            figure = Figure((6, 3.6), layout="constrained")
            axes = figure.subplots()
            for method, curve in curves.items():
                axes.plot([point[key] for point in curve], [point["accuracy"] for point in curve], label=method)
            axes.set(xlabel=label, ylabel="Test accuracy (%)", xscale=scale)
            axes.grid()
            axes.legend()
            figure.savefig(folder / f"{name}-{file}.svg", metadata={"Date": None, "Creator": None})
