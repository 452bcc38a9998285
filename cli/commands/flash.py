"""The `flash` command."""

import getpass
import os
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...core.errors import UserError
from ..options import Json

if TYPE_CHECKING:
    from ...flashing.targets import FlashPlan

_MOST_FILES_SHOWN = 20


def _refuse(options: Mapping[str, object], target: str) -> None:
    for option, value in options.items():
        if value is not None and value is not False:
            raise UserError(f"{option} does nothing for {target}. Leave it out.")


def _show_data(name: str, files: Sequence[str], *, is_cut: bool) -> None:
    """Every file or, where there are many, how many each folder has."""
    shown = files
    if len(files) > _MOST_FILES_SHOWN:
        folders = Counter(file.rpartition("/")[0] for file in files)
        shown = [f"{folder}/ ({count:,} files)" for folder, count in folders.items()]
    heading = f"Data in the kit, with only the rows of {name}" if is_cut else "Data in the kit"
    print(f"{heading}: {', '.join(shown) or 'none'}", flush=True)


def _flash_termux(
    fleet: Path, name: str, *, data: Path | None, bundle: Path | None, options: dict[str, str], out: Path | None
) -> None:
    from ... import flash_termux
    from ..display.phones import show_termux_install

    install = flash_termux(fleet=fleet, name=name, data=data, bundle=bundle, options=options, out=out)
    show_termux_install(install, out)
    _show_data(name, install.data_files, is_cut=install.data_is_cut)


def _flash_phone(fleet: Path, name: str, *, host: str | None, expires_min: float | None, as_json: bool) -> None:
    from ...aggregator.phones.invitations import EXPIRES_S, invite
    from ..display.phones import show_invitation

    expires_s = EXPIRES_S if expires_min is None else 60 * expires_min
    show_invitation(invite(fleet, name, host=host, expires_s=expires_s), as_json)


def flash(
    fleet: Annotated[Path, typer.Option(metavar="DIR", help="The folder that `fleet init` made.")],
    target: Annotated[
        str | None,
        typer.Argument(
            help="A mounted boot partition, an .img or .img.xz, ssh://user@host, a folder, phone or termux."
        ),
    ] = None,
    name: Annotated[str | None, typer.Option(help="The device's name in the fleet.")] = None,
    device_list: Annotated[Path | None, typer.Option("--list", metavar="CSV", help="Many devices, one a row.")] = None,
    data: Annotated[Path | None, typer.Option(help="A file or folder of data, copied to the device.")] = None,
    data_path: Annotated[str | None, typer.Option(metavar="PATH", help="Where data will be on the device.")] = None,
    bundle: Annotated[Path | None, typer.Option(help="The model to be trained, if its needs are not plain.")] = None,
    hostname: Annotated[str | None, typer.Option(help="The device's host name.")] = None,
    wifi: Annotated[
        str | None, typer.Option(metavar="SSID", help="Its password is asked for, or in EDGEMAPO_WIFI_PASSWORD.")
    ] = None,
    wifi_country: Annotated[str | None, typer.Option(metavar="CC", help="Two letters, such as GB.")] = None,
    ssh_key: Annotated[Path | None, typer.Option(metavar="FILE", help="A public key that may log in.")] = None,
    options: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A client's option.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="The new image, by default NAME.img; for termux, a folder to copy."),
    ] = None,
    python: Annotated[str | None, typer.Option(metavar="3.N", help="The device's Python, if not as detected.")] = None,
    machine: Annotated[str | None, typer.Option(help="aarch64 or x86_64, if not as detected.")] = None,
    ssh_config: Annotated[Path | None, typer.Option(metavar="FILE", help="In place of ~/.ssh/config.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check everything, and change nothing.")] = False,
    host: Annotated[str | None, typer.Option(help="Where a phone finds this machine.")] = None,
    expires_min: Annotated[float | None, typer.Option(help="How long a phone's code lasts; by default 15.")] = None,
    json: Json = False,
) -> None:
    """Put a client on a card, an image, an SSH host, a folder or a phone."""
    from ... import flash
    from ...flashing.device import WIFI_PASSWORD_VARIABLE

    def show(name: str, plan: FlashPlan) -> None:
        what = f"{name} to {plan.destination}: {plan.system}, {plan.platform}, {plan.kit_bytes / 1e6:.1f} MB."
        print(f"Would flash {what}" if dry_run else f"Flashed {what} {plan.next_step}")
        _show_data(name, plan.data_files, is_cut=plan.data_is_cut)

    if not all("=" in option for option in options or []):
        raise UserError("--set takes a key and a value, as in --set threads=2.")
    settings = dict(option.split("=", 1) for option in options or [])
    phone_only = {"--host": host, "--expires-min": expires_min, "--json": json}
    if target in ("phone", "termux"):
        unused = {"--list": device_list, "--data-path": data_path, "--hostname": hostname, "--wifi": wifi}
        unused |= {"--wifi-country": wifi_country, "--ssh-key": ssh_key, "--python": python}
        unused |= {"--machine": machine, "--ssh-config": ssh_config, "--dry-run": dry_run}
        unused |= (
            phone_only if target == "termux" else {"--data": data, "--bundle": bundle, "--set": options, "--out": out}
        )
        _refuse(unused, f"`flash {target}`")
        if name is None:
            raise UserError("A phone needs a name in the fleet. Give --name.")
        if target == "termux":
            _flash_termux(fleet, name, data=data, bundle=bundle, options=settings, out=out)
        else:
            _flash_phone(fleet, name, host=host, expires_min=expires_min, as_json=json)
        return
    _refuse(phone_only, "a card, an image, an SSH host or a folder")
    password = os.environ.get(WIFI_PASSWORD_VARIABLE)
    if wifi is not None and password is None and sys.stdin.isatty():
        password = getpass.getpass(f"Password of {wifi} (empty for an open network): ")
    flash(
        target,
        fleet=fleet,
        name=name,
        device_list=device_list,
        bundle=bundle,
        out=out,
        python=python,
        machine=machine,
        ssh_config=ssh_config,
        options=settings,
        dry_run=dry_run,
        done=show,
        data=data,
        data_path=data_path,
        hostname=hostname,
        wifi=wifi,
        wifi_password=password,
        wifi_country=wifi_country,
        ssh_key=ssh_key,
    )
