"""A whole fleet on one machine: the embedded broker, the aggregator, and a process for each of ten people."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from ..aggregator.brokers.child import Child
from ..aggregator.brokers.embedded import free_port
from ..aggregator.reporting.dashboard import Dashboard
from ..aggregator.round_record import OnRound
from ..aggregator.rounds.course import Aggregator
from ..aggregator.serve import serve
from ..aggregator.setting_keywords import SettingKeywords
from ..core.errors import UserError
from ..core.files import PathLike
from .smartwatch import BUNDLE, smartwatch


def demo(
    out: PathLike,
    *,
    dashboard: Dashboard | None = None,
    on_round: OnRound | None = None,
    **settings: Unpack[SettingKeywords],
) -> dict[str, Any]:
    """Train the motion model, and return the report. `out/devices` gets each device's data, state and log."""
    table, port, folder = smartwatch(), free_port(), Path(out, "devices")
    owners = table.owners()
    processes: dict[str, Child] = {}

    def start(name: str) -> Child:
        assert table.is_test is not None
        home, rows = folder / name, owners[name]
        home.mkdir(parents=True, exist_ok=True)
        np.savez(home / "data.npz", x=table.x[rows], y=table.y[rows], is_test=table.is_test[rows])
        # -P keeps the user's folder, and any module in it, off the import path.
        command = [sys.executable, "-P", "-m", "edgemapo.edge_client", "client", "--once", f"--name={name}"]
        command += [
            f"--broker=mqtt://127.0.0.1:{port}",
            f"--data={home / 'data.npz'}",
            f"--state={home / 'state'}",
        ]
        with (home / "log.txt").open("wb") as log:
            return Child(command, stdout=log, stderr=log)

    def supervise(aggregator: Aggregator) -> None:
        if not processes:
            for name in owners:
                processes[name] = start(name)
                stack.callback(processes[name].close)
        for name, process in processes.items():
            if process.poll() and not aggregator.history.round:
                raise UserError(f"The device {name} stopped before the first round. See {folder / name}/log.txt.")

    with ExitStack() as stack:
        settings["min_devices"] = settings.get("min_devices") or len(owners)
        if settings["min_devices"] > len(owners):
            raise UserError(f"The demo has {len(owners)} devices. Lower min_devices.")
        return serve(BUNDLE, out, port=port, dashboard=dashboard, on_round=on_round, on_tick=supervise, **settings)
