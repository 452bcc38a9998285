"""The health of a fleet's devices, as a table."""

import json
import time
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from ...aggregator.reporting.wording import printable


def show_status(devices: dict[str, dict[str, Any]], as_json: bool) -> None:
    if as_json:
        return print(json.dumps(devices, indent=2))
    table = Table("Device", "State", "Last contact", "Version", "Rows", "Last crash", box=box.SIMPLE_HEAD)
    for name, device in devices.items():
        state = ": ".join(filter(None, (device["state"], device["reason"])))
        findings = [finding for finding in device["findings"] if finding not in state]
        state = "\n".join([state, *findings])
        cells = (name, state, _ago(device["last_contact"]), device["version"], device["rows"], device["last_crash"])
        table.add_row(*(printable("-" if cell is None else str(cell)) for cell in cells))
    Console(markup=False, highlight=False).print(table if devices else "No device has been flashed yet.")


def _ago(moment: float | None) -> str:
    if moment is None:
        return "never"
    seconds = max(0, time.time() - moment)
    unit, size = next(pair for pair in (("d", 86400), ("h", 3600), ("min", 60), ("s", 0)) if seconds >= 2 * pair[1])
    return f"{seconds / (size or 1):.0f} {unit} ago"
