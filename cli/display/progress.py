"""A run's progress, drawn from the records that `on_round` is given."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console
from rich.logging import RichHandler
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from ...aggregator.reporting.wording import number, percent

if TYPE_CHECKING:
    from ...aggregator.round_record import OnRound, RoundRecord

_LINE_EVERY_S, _LINE_EVERY_SHARE = 5.0, 0.02  # of the time so far, so that a week makes some 400 lines


@contextmanager
def progress() -> Iterator[OnRound]:
    """An `on_round` that draws a bar on a terminal, and elsewhere writes a line now and then.

    What happens between rounds, such as the wait for devices, is logged by the aggregator and shown above the bar.
    """
    console = Console(stderr=True)
    columns = (TextColumn("Round"), MofNCompleteColumn(), BarColumn(20), TimeElapsedColumn(), "{task.description}")
    bar = Progress(*columns, console=console, disable=not console.is_terminal, refresh_per_second=4)
    task = bar.add_task("", total=None, visible=False)
    began, written_at = time.monotonic(), float("-inf")

    def on_round(record: RoundRecord) -> None:
        nonlocal written_at
        now, text = time.monotonic(), _describe(record)
        bar.update(task, completed=record.round, total=record.planned_rounds, description=text, visible=True)
        if not console.is_terminal and now - written_at >= max(_LINE_EVERY_S, _LINE_EVERY_SHARE * (now - began)):
            written_at = now
            total = f"/{record.planned_rounds}" if record.planned_rounds else ""
            console.print(f"Round {record.round}{total}: {text}")

    root = logging.getLogger()
    handlers = root.handlers
    if console.is_terminal:  # so that messages appear above the bar
        root.handlers = [RichHandler(console=console, show_time=False, show_level=False, show_path=False)]
    try:
        with bar:
            yield on_round
    finally:
        root.handlers = handlers


def _describe(record: RoundRecord) -> str:
    devices = "1 device" if record.devices == 1 else f"{record.devices:,} devices"
    if record.round == record.planned_rounds:  # the report follows, with newer scores
        return devices
    if record.accuracy is not None:
        return f"{devices}, accuracy {percent(record.accuracy)}, worst {percent(record.worst_accuracy)}"
    if record.loss is not None:
        return f"{devices}, loss {number(record.loss)}"
    return devices
