"""The workstation's commands. Each imports and calls one Python function."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from ..aggregator.settings import resolve
from ..core import VERSION
from ..core.bundle import Bundle
from ..core.errors import UserError
from ..edge_client.commands import COMMANDS as DEVICE_COMMANDS
from .commands import fleet as fleet_commands
from .commands.experiment import experiment
from .commands.export import export
from .commands.finish import finish
from .commands.flash import flash
from .commands.profile import profile
from .commands.simulate import simulate
from .display import progress, show_comparison, show_report
from .options import BundlePath, Json, RunOut, RunPath, TestData, with_settings

ShowDashboard = Annotated[bool, typer.Option(help="Serve the live dashboard, and /metrics for Prometheus.")]
DashboardPort = Annotated[int | None, typer.Option(help="Its port.", show_default="8765, or any if that is taken")]
DashboardHost = Annotated[str, typer.Option(help="The address that it listens on. It has no password.")]

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.add_typer(fleet_commands.app, name="fleet")


@app.callback(invoke_without_command=True)
def edgemapo(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Federated learning for Raspberry Pis and phones."""
    if version:
        print(VERSION)
        raise typer.Exit


@app.command()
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
    from ..aggregator.reporting.dashboard import Dashboard
    from ..simulation.demo import demo

    where = Dashboard(dashboard_port, dashboard_host) if dashboard else None
    with progress() as watch:
        result = demo(out, dashboard=where, watch=watch, **settings)
    show_report(result, json)


@app.command()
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
    from ..aggregator import timetable
    from ..aggregator.reporting.dashboard import Dashboard
    from ..aggregator.serve import serve

    where = Dashboard(dashboard_port, dashboard_host) if dashboard else None
    if install_service:
        from ..aggregator import service

        resolve(Bundle(bundle), settings)
        timetable.parse_every(every or 0)
        timetable.parse_until(until or "never")
        path = service.install_service([word for word in sys.argv[1:] if word != "--install-service"])
        return print(f"Started {path}. Follow it with: journalctl --user -fu {path.name}")
    with progress() as watch:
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
            watch=watch,
            **settings,
        )
    show_report(result, json)


@app.command()
def pause(run: RunPath) -> None:
    """Start no round after the current one. Devices stay connected."""
    from ..aggregator.timetable import pause

    pause(run)
    print(f"{run} is paused after its current round. To go on: edgemapo resume {run}")


@app.command()
def resume(run: RunPath) -> None:
    """Let a paused run go on."""
    from ..aggregator.timetable import resume

    resume(run)
    print(f"{run} is not paused. Rounds go on while `edgemapo serve` runs.")


@app.command()
def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="A run's folder, or several to compare.")],
    json: Json = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a self-contained page with plots.")] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a row for each device and round.")] = None,
    target: Annotated[float | None, typer.Option(help="Give the cost to reach this accuracy, such as 0.9.")] = None,
) -> None:
    """Show a run's accuracy, fairness and costs, or several runs side by side."""
    from ..aggregator.report import compare, report
    from ..aggregator.reporting.spreadsheet import write_csv

    if sum(map(bool, (json, html, csv))) > 1:
        raise UserError("--json, --html and --csv are different outputs. Give one at a time.")
    if csv and target is not None:
        raise UserError("The CSV has every round, so --target does nothing to it. Leave it out, or use --json.")
    if html:
        from ..aggregator.reporting.pages import write_html

        write_html(runs, html, target=target)
        print(f"Wrote {html}.")
    elif csv:
        write_csv(runs, csv)
        print(f"Wrote {csv}.")
    elif len(runs) > 1 or target is not None:
        show_comparison(compare(runs, target=target), json)
    else:
        show_report(report(runs[0]), json)


app.command()(export)
app.command()(simulate)
app.command()(flash)
app.command()(experiment)
app.command()(finish)

# Listed here for --help; `main` has handed them over by now.
for _name, _meaning in DEVICE_COMMANDS.items():
    app.command(_name, help=_meaning)(lambda: None)
app.command()(profile)
