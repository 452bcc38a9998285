"""`edgemapo profile`, as the workstation has it. A kit has the local half, in edge_client/commands.py."""

import json as json_text
from typing import Annotated

import typer

from ...aggregator.reporting.wording import printable
from ..options import BundlePath, Json


def profile(
    bundle: BundlePath,
    model: Annotated[str | None, typer.Option(help="file.py:function, to measure PyTorch on your own model.")] = None,
    fleet: Annotated[str | None, typer.Option(metavar="DIR", help="Ask this fleet's devices instead.")] = None,
    broker: Annotated[str | None, typer.Option(metavar="URL", help="Ask this broker's devices instead.")] = None,
    min_devices: Annotated[int | None, typer.Option(help="Devices to wait for; by default the whole fleet.")] = None,
    json: Json = False,
) -> None:
    """Test MAPO's memory claim, on this machine or on every device."""
    from ... import profile_fleet
    from ...edge_client.profile.measuring import as_text, profile

    if fleet or broker:
        result = profile_fleet(bundle, fleet=fleet, broker=broker, min_devices=min_devices)
        text = "\n\n".join(f"{name}: {as_text(each) if each else 'no answer.'}" for name, each in result.items())
    else:
        text = as_text(result := profile(bundle, model=model))
    print(json_text.dumps(result, indent=2) if json else printable(text))
