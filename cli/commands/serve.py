"""The `serve` command."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from ..display.progress import progress
from ..display.reports import show_report
from ..options import BundlePath, DashboardHost, DashboardPort, Json, RunOut, ShowDashboard, TestData, with_settings


@with_settings
def serve(
    bundle: BundlePath,
    out: RunOut,
    fleet: Annotated[Path | None, typer.Option(metavar="DIR", help="Run this fleet's broker, with TLS.")] = None,
    broker: Annotated[str | None, typer.Option(metavar="URL", help="An existing broker.")] = None,
    port: Annotated[int, typer.Option(help="The embedded broker's port, on loopback.")] = 1883,
    ca: Annotated[Path | None, typer.Option(metavar="FILE", help="The authority of the broker's certificate.")] = None,
    test_data: TestData = None,
    every: Annotated[
        str | None, typer.Option(metavar="TIME", help="Start a round at most this often: 30s, 10m, 1h.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="END", help="End at 7d, 06:00, a date, an accuracy (95%), or never.")
    ] = None,
    dashboard: ShowDashboard = True,
    dashboard_port: DashboardPort = None,
    dashboard_host: DashboardHost = "127.0.0.1",
    install_service: Annotated[bool, typer.Option("--install-service", help="Run at boot, under systemd.")] = False,
    json: Json = False,
    **settings: Any,
) -> None:
    """Be the aggregator. The same command resumes the run."""
    from ... import Dashboard, serve

    where = Dashboard(dashboard_port, dashboard_host) if dashboard else None
    if install_service:
        from ...aggregator import service
        from ...aggregator.serve import check_options

        check_options(bundle, every=every, until=until, **settings)
        path = service.install_service([word for word in sys.argv[1:] if word != "--install-service"])
        return print(f"Started {path}. Follow it with: journalctl --user -fu {path.name}")
    with progress() as on_round:
        result = serve(
            bundle,
            out,
            fleet=fleet,
            broker=broker,
            port=port,
            ca=ca,
            test_data=test_data,
            every=every,
            until=until,
            dashboard=where,
            on_round=on_round,
            **settings,
        )
    show_report(result, json)
