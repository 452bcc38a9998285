"""What the terminal shows. Progress goes to stderr, so stdout holds only the result."""

import json
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.logging import RichHandler
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from ..aggregator.reporting import wording
from ..aggregator.reporting.wording import one_line, percent, printable

if TYPE_CHECKING:
    from ..aggregator.rounds.course import Aggregator

__all__ = ["printable", "progress", "show_comparison", "show_report"]

_MOST_DEVICES_SHOWN = 30
_MOST_EVENTS_SHOWN = 5
_LINE_EVERY_S, _LINE_EVERY_SHARE = 5.0, 0.02  # of the time so far, so that a week makes some 400 lines


@contextmanager
def progress() -> Iterator[Callable[["Aggregator"], None]]:
    """A `watch` that draws a bar on a terminal, and elsewhere writes a line now and then."""
    from ..aggregator.report import evaluation

    console = Console(stderr=True)
    columns = (
        TextColumn("Round"),
        MofNCompleteColumn(),
        BarColumn(20),
        TimeElapsedColumn(),
        "{task.description}",
    )
    bar = Progress(*columns, console=console, disable=not console.is_terminal, refresh_per_second=4)
    task, shown_at, written_at = bar.add_task("", total=None, visible=False), 0.0, 0.0
    began = time.monotonic()

    def watch(aggregator: "Aggregator") -> None:
        nonlocal shown_at, written_at
        now, round, total = time.monotonic(), aggregator.history.round, aggregator.settings.planned_rounds
        if now - shown_at < 0.25 and round != total:
            return
        shown_at, scores = now, evaluation(aggregator.store)
        ready = len(aggregator.switchboard.names("ready"))
        text = f"{ready:,} device{'s' * (ready != 1)}"
        if scores["accuracy"] is not None:
            text += f", accuracy {percent(scores['accuracy'])}, worst {percent(scores['worst_accuracy'])}"
        elif scores["loss"] is not None:
            text += f", loss {wording.number(scores['loss'])}"
        bar.update(task, completed=round, total=total, description=text, visible=True)
        if not console.is_terminal and now - written_at >= max(_LINE_EVERY_S, _LINE_EVERY_SHARE * (now - began)):
            written_at = now
            console.print(f"Round {round}{f'/{total}' if total else ''}: {text}")

    root = logging.getLogger()
    handlers = root.handlers
    if console.is_terminal:  # so that messages appear above the bar
        root.handlers = [RichHandler(console=console, show_time=False, show_level=False, show_path=False)]
    try:
        with bar:
            yield watch
    finally:
        root.handlers = handlers


def show_report(report: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return print(json.dumps(report, indent=2))
    console, devices = _plain_console(), report["devices"]
    console.print(one_line(wording.headline(report)))
    if devices:
        console.print(_device_table(report))
    if report["evaluated_round"] is not None:
        _show_scores(console, report)
    _show_energy(console, report)
    up, down, fedavg = (
        sum(device[key] for device in devices.values()) for key in ("bytes_up", "bytes_down", "fedavg_bytes_each_way")
    )
    if fedavg and up and down:
        console.print(f"FedAvg would have sent {fedavg / up:.1f} times these bytes up, {fedavg / down:.1f} times down.")
    agreeing = sum(device["model_digest"] == report["model_digest"] for device in devices.values())
    console.print(f"Model {report['model_digest']}, held by {agreeing} of {len(devices)} devices.")
    if report["events"]:
        counts = ", ".join(f"{kind} {count}" for kind, count in report["events"].items())
        console.print(one_line(f"Events: {counts}."))
        for event in report["latest_events"][:_MOST_EVENTS_SHOWN]:
            who = f", {event['device']}" if event["device"] else ""
            console.print(one_line(f"  After round {event['round']}{who}: {event['kind']}: {event['detail']}"))


def show_comparison(comparison: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return print(json.dumps(comparison, indent=2))
    comparison = wording.briefly_named(comparison)
    table = _table("Run", *comparison["runs"])
    for row in wording.side_by_side(comparison):
        table.add_row(*map(one_line, row))
    _plain_console().print(table)


def _plain_console() -> Console:
    return Console(highlight=False, markup=False, emoji=False)


def _table(first: str, *others: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column(first, overflow="fold")
    for heading in others:
        table.add_column(one_line(heading), justify="right", overflow="fold")
    return table


def _show_scores(console: Console, report: dict[str, Any]) -> None:
    figures, metric, absent = wording.summary(report), report["metric"].capitalize(), report["absent"]
    scores = f"{metric} {figures[metric]}, worst device {figures['Worst device']}"
    console.print(f"{scores}, on held-out rows at round {report['evaluated_round']}.", style="bold")
    labels = ("Worst 5%", "Best 5%", "Variance across devices", "Macro-F1", "Common test set")
    console.print(" ".join(f"{label}: {figures[label]}." for label in labels if label in figures))
    if absent:
        more = f" and {len(absent) - _MOST_DEVICES_SHOWN} more" * (len(absent) > _MOST_DEVICES_SHOWN)
        console.print(f"Absent from that evaluation: {', '.join(absent[:_MOST_DEVICES_SHOWN])}{more}.")


def _show_energy(console: Console, report: dict[str, Any]) -> None:
    """A line for each kind of meter, since they cover different things."""
    meters: dict[tuple[bool, str], list[float]] = {}
    for device in report["devices"].values():
        if device["energy_joules"] is not None:
            meter = device["energy_estimated"], f"{device['energy_source']} ({device['energy_covers']})"
            meters.setdefault(meter, []).append(device["energy_joules"])
    for (estimated, meter), joules in sorted(meters.items())[:_MOST_DEVICES_SHOWN]:
        spent = f"{wording.joules(sum(joules), estimated)} on {len(joules)} of {len(report['devices'])} devices"
        console.print(one_line(f"Energy by {meter}: {spent}."))


def _device_table(report: dict[str, Any]) -> Table:
    devices, metric = report["devices"], report["metric"]
    table = _table("Device", metric.capitalize(), "Peak RSS", "CPU", "Energy", "Up", "Down", "FedAvg, each way")
    names = list(devices)
    if len(names) > _MOST_DEVICES_SHOWN:
        names = wording.worst_first(report)[:_MOST_DEVICES_SHOWN]
        table.caption = f"The worst served {len(names)} of {len(devices)}; --json has all."
    for name in names:
        device = devices[name]
        table.add_row(
            name,
            wording.score(device[metric], metric),
            wording.memory(device["peak_rss_bytes"]),
            wording.number(device["cpu_s"], "s"),
            wording.joules(device["energy_joules"], device["energy_estimated"]),
            *(wording.traffic(device[key]) for key in ("bytes_up", "bytes_down", "fedavg_bytes_each_way")),
        )
    return table
