"""The `demo` command."""

from pathlib import Path
from typing import Any

from ..display.progress import progress
from ..display.reports import show_report
from ..options import DashboardHost, DashboardPort, Json, RunOut, ShowDashboard, with_settings


@with_settings
def demo(
    out: RunOut = Path("runs/demo"),
    dashboard: ShowDashboard = True,
    dashboard_port: DashboardPort = None,
    dashboard_host: DashboardHost = "127.0.0.1",
    json: Json = False,
    **settings: Any,
) -> None:
    """Train on real smartwatch data, with a broker, the aggregator and ten device processes."""
    from ... import Dashboard, demo

    where = Dashboard(dashboard_port, dashboard_host) if dashboard else None
    with progress() as on_round:
        result = demo(out, dashboard=where, on_round=on_round, **settings)
    show_report(result, json)
