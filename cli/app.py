"""Registers the workstation's commands. Each imports what it needs only when it runs, so `--help` is quick."""

from typing import Annotated

import typer

from .. import __version__
from ..edge_client.commands import COMMANDS as DEVICE_COMMANDS
from .commands import fleet
from .commands.demo import demo
from .commands.experiment import experiment
from .commands.export import export
from .commands.finish import finish
from .commands.flash import flash
from .commands.pause import pause
from .commands.profile import profile
from .commands.report import report
from .commands.resume import resume
from .commands.serve import serve
from .commands.simulate import simulate

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.add_typer(fleet.app, name="fleet")


@app.callback(invoke_without_command=True)
def edgemapo(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Federated learning for Raspberry Pis and phones."""
    if version:
        print(__version__)
        raise typer.Exit


for _command in (demo, serve, pause, resume, report, export, simulate, flash, experiment, finish):
    app.command()(_command)

# Listed here for --help; `main` has handed them over by now.
for _name, _meaning in DEVICE_COMMANDS.items():
    app.command(_name, help=_meaning)(lambda: None)
app.command()(profile)
