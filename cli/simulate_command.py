"""The `simulate` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from .display import progress, show_report
from .options import BundlePath, Json, RunOut, TestData, with_settings


@with_settings
def simulate(
    bundle: BundlePath,
    data: Annotated[Path, typer.Option(metavar="FILE", help="Every device's rows: a file or a folder.")],
    out: RunOut,
    label: Annotated[str | None, typer.Option(metavar="COL", help="The CSV's label, if not the bundle's.")] = None,
    devices: Annotated[int | None, typer.Option(help="Deal the rows out to this many devices.")] = None,
    test_data: TestData = None,
    json: Json = False,
    **settings: Any,
) -> None:
    """Run the same rounds in one process, with no broker."""
    from .simulate import simulate

    with progress() as watch:
        result = simulate(bundle, data, out, label=label, devices=devices, test_data=test_data, watch=watch, **settings)
    show_report(result, json)
