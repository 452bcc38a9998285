"""Options that several commands share."""

import dataclasses
import inspect
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ..aggregator.settings import Settings

BundlePath = Annotated[Path, typer.Argument(metavar="BUNDLE", help="A file from `edgemapo export`.")]
RunOut = Annotated[Path, typer.Option(metavar="RUN", help="The run's folder. An existing run is resumed.")]
RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.")]
Json = Annotated[bool, typer.Option("--json", help="Print only JSON.")]
TestData = Annotated[Path | None, typer.Option(metavar="FILE", help="A common test set.")]
ShowDashboard = Annotated[bool, typer.Option(help="Serve the live dashboard, and /metrics for Prometheus.")]
DashboardPort = Annotated[int | None, typer.Option(help="Its port.", show_default="8765, or any if that is taken")]
DashboardHost = Annotated[str, typer.Option(help="The address that it listens on. It has no password.")]


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command that takes `**settings` an option for each setting of a run. Unset ones arrive as None."""
    signature, hints = inspect.signature(command), typing.get_type_hints(Settings)
    parameters = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
    for setting in dataclasses.fields(Settings):
        kind: Any = hints[setting.name]
        meaning = setting.metadata["meaning"]
        if typing.get_origin(kind) is Literal:
            kind, meaning = str, f"{meaning} One of: {', '.join(typing.get_args(kind))}."
        option = typer.Option(
            help=meaning, show_default=str(setting.default) or False, rich_help_panel=setting.metadata["group"]
        )
        annotation = Annotated[kind | None, option]
        parameters.append(
            inspect.Parameter(setting.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        )
    command.__signature__ = signature.replace(parameters=parameters)  # pyright: ignore[reportFunctionMemberAccess]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command
