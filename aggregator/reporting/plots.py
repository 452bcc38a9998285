"""Plots as inline SVG. Each is drawn narrow enough to read on a phone, and from a bounded number of points."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from . import wording

_MOST_POINTS, _MOST_NAMED = 400, 16
_STYLE = {
    "svg.fonttype": "none",  # text stays text
    "text.parse_math": False,  # a dollar sign from a device is no formula
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e4e7eb",
    "legend.frameon": False,
    "legend.fontsize": 8,
}
_AGAINST = {
    "round": ("rounds", ""),
    "training_bytes": ("training's bytes, both ways", "B"),
    "training_measured_joules": ("measured energy of training", "J"),
    "training_estimated_joules": ("estimated energy of training", "J"),
}
_WHOLE_RUN = {
    "training_bytes": ("bytes", "the whole run's bytes, both ways"),
    "training_measured_joules": ("measured_joules", "the whole run's measured energy"),
    "training_estimated_joules": ("estimated_joules", "the whole run's estimated energy"),
}


@dataclass(frozen=True)
class Plot:
    title: str
    svg: Markup
    note: str = ""


@contextmanager
def drawing() -> Iterator[None]:
    """Plots are made inside this, whatever the user's own matplotlib settings."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, in its own fonts
        yield


def _axes(height_inches: float = 2.9) -> Axes:
    return Figure((4.3, height_inches), layout="constrained").subplots()


def _plot(axes: Axes, title: str, note: str = "") -> Plot:
    figure, text = axes.figure, io.StringIO()
    assert isinstance(figure, Figure)
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return Plot(title, Markup(text.getvalue()[text.getvalue().index("<svg") :]), note)


def _label(text: str, most: int = 24) -> str:
    text = wording.one_line(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def _thinned(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """The ends, and the lowest and highest of each stretch, so that no collapse is hidden."""
    if len(points) <= _MOST_POINTS:
        return points
    size, kept = math.ceil(2 * len(points) / _MOST_POINTS), {0, len(points) - 1}
    for start in range(0, len(points), size):
        stretch = range(start, min(start + size, len(points)))
        kept |= {pick(stretch, key=lambda index: points[index][1]) for pick in (min, max)}
    return [points[index] for index in sorted(kept)]


def curves(reports: dict[str, dict[str, Any]], metric: str) -> Iterator[Plot]:
    """The score against each cost that some run knows. A single run also shows its worst device.

    Costs are of training. Where a single run cannot tell that apart, they are of the whole run.
    """
    lines = [(_label(run), each["history"], metric) for run, each in reports.items()]
    if len(lines) == 1:
        named = {"All devices": metric, "Worst device": f"worst_{metric}", "Common test set": f"test_{metric}"}
        lines = [(label, lines[0][1], key) for label, key in named.items()]
    for cost, (words, unit) in _AGAINST.items():
        if len(reports) == 1 and cost in _WHOLE_RUN and all(point[cost] is None for point in lines[0][1]):
            cost, words = _WHOLE_RUN[cost]
        axes, drawn = _axes(), []
        for index, (label, history, key) in enumerate(lines):
            pairs = ((point[cost], point[key]) for point in history)
            if points := [pair for pair in pairs if None not in pair]:
                marker = "o" if len(points) < 30 else ""
                (line,) = axes.plot(*zip(*_thinned(points), strict=True), f"C{index}", marker=marker, markersize=3)
                drawn.append((line, label, points[-1][0]))
        if not drawn:
            continue
        handles, labels, ends = zip(*drawn, strict=True)
        if max(ends) > 20 * min(ends) > 0:
            axes.set_xscale("log")
            axes.tick_params(which="minor", labelbottom=False)
        else:
            axes.xaxis.set_major_locator(MaxNLocator(4, integer=cost == "round"))
        axes.xaxis.set_major_formatter(EngFormatter(unit) if unit else "{x:,.0f}")
        if metric == "accuracy":
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid()
        axes.figure.legend(handles, labels, loc="outside lower center", ncols=3 if len(reports) == 1 else 2)
        note = "Only the devices whose energy is of this kind are counted." if unit == "J" else ""
        yield _plot(axes, f"{metric.capitalize()} against {words}", note)


def _bars(bars: list[tuple[str, float, str, str]]) -> Axes:
    """Each bar is a label, a length, the length in words and a colour."""
    axes = _axes(max(2.9, 0.5 + 0.2 * len(bars)))
    labels, lengths, words, colours = zip(*bars, strict=True)
    axes.bar_label(axes.barh(range(len(bars)), lengths, color=colours), words, padding=3, fontsize=8)
    axes.set_yticks(range(len(bars)), [_label(label) for label in labels])
    axes.invert_yaxis()
    axes.margins(x=0.25)
    axes.xaxis.set_visible(False)
    axes.spines["bottom"].set_visible(False)
    return axes


def by_device(result: dict[str, Any]) -> Iterator[Plot]:
    """Score and weight in the same order, so that one can see whether badly served devices count more."""
    metric, order = result["metric"], wording.worst_first(result)
    for key, title, kind in ((metric, metric.capitalize(), metric), ("mean_weight", "Mean weight", "accuracy")):
        known = [(name, value) for name in order if (value := result["devices"][name][key]) is not None]
        if not known:
            continue
        if len(known) <= _MOST_NAMED:
            axes = _bars([(name, value, wording.score(value, kind), "C0") for name, value in known])
        else:
            axes = _axes()
            axes.plot(*zip(*_thinned([(rank, each[1]) for rank, each in enumerate(known, 1)]), strict=True), ".")
            axes.set_xlabel(f"{len(known):,} devices, from the worst {metric} to the best")
            axes.grid()
            if kind == "accuracy":
                axes.yaxis.set_major_formatter(PercentFormatter(1))
        note = "Its share of the mix, in the rounds that it trained in." if key == "mean_weight" else ""
        yield _plot(axes, f"{title} by device", note)


def memory_claim(memory: dict[str, Any]) -> Plot:
    sizes = [(name.capitalize(), size, "C0") for name, size in memory["computed_bytes"].items()]
    sizes += [("Dense projection", memory["dense_projection_bytes"], "C7")]
    sizes += [("Lowest peak RSS", memory["least_peak_rss_bytes"], "C1")]
    sizes += [("Highest peak RSS", memory["most_peak_rss_bytes"], "C1")]
    axes = _bars([(label, size, wording.memory(size), colour) for label, size, colour in sizes if size])
    axes.set_xscale("log")
    axes.set_xlim(1, 300 * max(size or 1 for _, size, _ in sizes))
    note = "Log scale. Blue is computed. Grey is the 4·k·d bytes that A stands in for. "
    measured = "Orange is measured, with the runtime." if memory["most_peak_rss_bytes"] else "No peak RSS was measured."
    return _plot(axes, "Memory against the claim", note + measured)


def profile(device: str, cases: list[dict[str, Any]]) -> Iterator[Plot]:
    for key, title in (("peak_rss_bytes", "Peak RSS"), ("step_s", "Time for a step")):
        bars = [
            (
                _label(case["name"], 14) + (f", k={case['k']}" if case["k"] else ""),
                case[key],
                wording.number(1000 * case[key], "ms") if key == "step_s" else wording.memory(case[key]),
                "C1",
            )
            for case in cases
            if case[key]
        ]
        if bars:
            yield _plot(_bars(bars), f"{title}, profiled on {device}")
