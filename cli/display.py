"""What the terminal shows. Progress goes to stderr, so stdout holds only the result."""

import json
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rich import box, filesize
from rich.console import Console
from rich.logging import RichHandler
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

if TYPE_CHECKING:
    from ..aggregator.rounds import Aggregator

_MOST_DEVICES_SHOWN = 30
_LINE_EVERY_S = 5.0


def printable(text: str) -> str:
    """A device's text, with nothing left in it that a terminal would act on."""
    return "".join(each if each.isprintable() or each == "\n" else "?" for each in text)


def _percent(fraction: float | None) -> str:
    return "unknown" if fraction is None else f"{fraction:.1%}"


@contextmanager
def progress() -> Iterator[Callable[["Aggregator"], None]]:
    """A `watch` that draws a bar on a terminal, and elsewhere writes a line every few seconds."""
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

    def watch(aggregator: "Aggregator") -> None:
        nonlocal shown_at, written_at
        now, round, total = time.monotonic(), aggregator.history.round, aggregator.settings.rounds
        if now - shown_at < 0.25 and round != total:
            return
        shown_at, scores = now, evaluation(aggregator.store)
        text = f"{len(aggregator.switchboard.names('ready'))} devices"
        if scores["accuracy"] is not None:
            text += f", accuracy {_percent(scores['accuracy'])}, worst {_percent(scores['worst_accuracy'])}"
        bar.update(task, completed=round, total=total, description=text, visible=True)
        if not console.is_terminal and now - written_at >= _LINE_EVERY_S:
            written_at = now
            console.print(f"Round {round}/{total}: {text}")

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
    console, devices = Console(highlight=False, markup=False), report["devices"]
    console.print(
        f"{report['model']}, preset {report['settings']['preset']}: {report['rounds']} rounds"
        f"{', simulated' * report['simulated']}{', not finished' * (not report['finished'])}. "
        f"{report['parameters']:,} parameters, k = {report['k']:,}."
    )
    if devices:
        console.print(_device_table(devices))
    accuracy = f"Accuracy {_percent(report['accuracy'])}, worst device {_percent(report['worst_accuracy'])}"
    if report["evaluated_round"] is not None:
        console.print(f"{accuracy}, on held-out rows at round {report['evaluated_round']}.", style="bold")
        if report["absent"]:
            console.print(f"Absent from that evaluation: {', '.join(report['absent'])}.")
    if report["test_accuracy"] is not None:
        console.print(f"Accuracy on the common test set: {_percent(report['test_accuracy'])}.")
    up, down, fedavg = (
        sum(device[key] for device in devices.values()) for key in ("bytes_up", "bytes_down", "fedavg_bytes_each_way")
    )
    if fedavg and up and down:
        console.print(f"FedAvg would have sent {fedavg / up:.1f} times these bytes up, {fedavg / down:.1f} times down.")
    agreeing = sum(device["model_digest"] == report["model_digest"] for device in devices.values())
    console.print(f"Model {report['model_digest']}, held by {agreeing} of {len(devices)} devices.")
    if report["events"]:
        console.print("Events: " + ", ".join(f"{kind} {count}" for kind, count in report["events"].items()) + ".")


def _device_table(devices: dict[str, dict[str, Any]]) -> Table:
    table = Table("Device", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in ("Accuracy", "Peak RSS", "CPU", "Up", "Down", "FedAvg, each way"):
        table.add_column(heading, justify="right")
    names = list(devices)
    if len(names) > _MOST_DEVICES_SHOWN:
        names = sorted(names, key=lambda name: devices[name]["accuracy"] or 0)[:_MOST_DEVICES_SHOWN]
        table.caption = f"The least accurate {len(names)} of {len(devices)}; --json has all."
    for name in names:
        device = devices[name]
        table.add_row(
            name,
            _percent(device["accuracy"]),
            f"{device['peak_rss_bytes'] / 2**20:.1f} MiB" if device["peak_rss_bytes"] else "unknown",
            "unknown" if device["cpu_s"] is None else f"{device['cpu_s']:.1f} s",
            *(filesize.decimal(device[key]) for key in ("bytes_up", "bytes_down", "fedavg_bytes_each_way")),
        )
    return table
