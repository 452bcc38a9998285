"""Asks a whole fleet to test the memory claim."""

import json
import tempfile
from typing import Any

from ...core.files import PathLike
from ...edge_client.profile.measuring import as_text
from ..serve import serve
from ..store.database import read_run
from .folder import Fleet


def profile_fleet(
    bundle: PathLike, *, fleet: PathLike | None = None, broker: str | None = None, min_devices: int | None = None
) -> dict[str, dict[str, Any] | None]:
    """Each device's `profile`, or None if it gave none. By default it waits for every device of the fleet."""
    names = Fleet(fleet).names() if fleet else []
    with tempfile.TemporaryDirectory() as out:
        settings = {"rounds": 0, "profile": True, "min_devices": min_devices or len(names)}
        heard = serve(bundle, out, fleet=fleet, broker=broker, **settings)["devices"]
        with read_run(out) as store:
            profiles = {name: _readable(text) for name, text in store.devices.profiles().items()}
    return {name: profiles.get(name) for name in sorted({*names, *heard})}


def _readable(text: str) -> dict[str, Any] | None:
    try:
        as_text(result := json.loads(text))
    except ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError:
        return None
    return result
