"""Put a fleet's clients on cards, images, hosts or folders."""

import os
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict, Unpack

from ..aggregator.fleet.folder import Fleet
from ..core.bundle import Bundle
from ..core.errors import UserError, check_known
from ..core.files import PathLike
from .data.selection import select_data
from .device import OPTIONS, DeviceSetup, client_options
from .device_list import read_list
from .targets import FlashPlan, Request, plan


class DeviceKeywords(TypedDict, total=False):
    """The fields of `DeviceSetup` that `flash` takes as keywords. A test keeps the two in step."""

    data: PathLike | None
    data_path: str | None
    hostname: str | None
    wifi: str | None
    wifi_password: str | None
    wifi_country: str | None
    ssh_key: PathLike | None


def flash(
    target: PathLike | None,
    *,
    fleet: PathLike,
    name: str | None = None,
    device_list: PathLike | None = None,
    bundle: PathLike | None = None,
    out: PathLike | None = None,
    python: str | None = None,
    machine: str | None = None,
    ssh_config: PathLike | None = None,
    options: Mapping[str, Any] | None = None,
    dry_run: bool = False,
    done: Callable[[str, FlashPlan], None] = lambda name, plan: None,
    **setup: Unpack[DeviceKeywords],
) -> dict[str, FlashPlan]:
    """Flash `name`, or every device of `device_list`. Every device is checked before the first is written.

    `setup` describes the device, and `options` are fields of the client's `Options`; a list's cells overrule
    both. `{name}` in a path or host name stands for each device's name. `done` hears of each device in turn.
    With `bundle`, a kit gets what that model needs, even where the data does not show it.
    """
    the_fleet = Fleet(Path(fleet))
    shared = {key: value for key, value in {"target": target, "out": out, **setup}.items() if value is not None}
    rows, form = _rows(name, device_list), Bundle(bundle).manifest.rows if bundle else None
    known = {*the_fleet.names(), *the_fleet.revoked(), *(row["name"] for row in rows)}
    planned: list[tuple[Request, FlashPlan]] = []
    with tempfile.TemporaryDirectory(prefix="edgemapo-") as scratch:
        for row in (row for row in rows if name in (None, row["name"])):
            chosen = client_options({**(options or {}), **{key: row.pop(key) for key in OPTIONS if key in row}})
            fields = _merged(shared, row)
            place, image = fields.pop("target"), fields.pop("out", None)
            device = DeviceSetup(**fields, options=chosen)
            data = None
            if device.data is not None:
                data = select_data(device.data, name=device.name, others=known, scratch=Path(scratch), form=form)
            reads_text = bool(form.text if form else data and data.has_texts)
            request = Request(
                device, the_fleet.credential(device.name), data, python=python, machine=machine, reads_text=reads_text
            )
            new = plan(place, request, out=image and Path(image), ssh_config=Path(ssh_config) if ssh_config else None)
            if any(new.destination == other.destination for _, other in planned):
                raise UserError(
                    f"Two devices would go to {new.destination}. Put {{name}} in it, or pick one with --name."
                )
            if data:
                new = replace(new, data_files=tuple(data.files), data_is_cut=data.is_cut)
            planned.append((request, new))
        for request, new in planned:
            if not dry_run:
                the_fleet.enrol(request.credential)  # first, since a device reached by SSH connects at once
                new.write()
            done(request.device.name, new)
    return {request.device.name: new for request, new in planned}


def _rows(name: str | None, device_list: PathLike | None) -> list[dict[str, str]]:
    if device_list is None:
        if name is None:
            raise UserError("Say which device this is with --name, or give several with --list.")
        return [{"name": name}]
    rows = read_list(Path(device_list))
    if name is not None:
        check_known(name, (row["name"] for row in rows), f"in {device_list}")
    return rows


def _merged(shared: dict[str, Any], row: dict[str, str]) -> dict[str, Any]:
    if row.keys() & {"data", "data_path"}:
        shared = {key: value for key, value in shared.items() if key not in ("data", "data_path")}
    fields = shared | row
    if "target" not in fields:
        raise UserError(f"{row['name']} has no target. Give a boot partition, an image, ssh://user@host or a folder.")
    for key in fields.keys() & {"target", "out", "data", "data_path", "hostname"}:
        fields[key] = os.fspath(fields[key]).replace("{name}", row["name"])
    return fields
