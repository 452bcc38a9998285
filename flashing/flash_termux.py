"""The Python client for an Android phone, installed by one command in Termux."""

import io
import shlex
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..aggregator.fleet.folder import Fleet
from ..aggregator.phones.invitations import MAX_DOWNLOAD_BYTES, PhoneInvitation, invite
from ..core.bundle import Bundle
from ..core.errors import UserError
from ..core.files import PathLike
from .data.selection import select_data
from .device import DeviceSetup, client_options
from .kit import Kit, archive_bytes, write_archive, write_files
from .termux import install_command, termux_kit


@dataclass(frozen=True, kw_only=True)
class TermuxInstall:
    """The `command` to run in Termux, and the `invitation` by which it downloads; None if the kit is in a folder.

    `data_files` and `data_is_cut` are as in `FlashPlan`.
    """

    command: str
    invitation: PhoneInvitation | None
    data_files: tuple[str, ...] = ()
    data_is_cut: bool = False


def flash_termux(
    *,
    fleet: PathLike,
    name: str,
    data: PathLike | None = None,
    bundle: PathLike | None = None,
    options: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
) -> TermuxInstall:
    """Enrol `name`, and return the command that installs its kit in Termux.

    The command downloads the kit, once, from `serve --fleet`. With `out`, the kit goes to that new folder instead.
    `bundle` is as for `flash`.
    """
    the_fleet = Fleet(Path(fleet))
    device = DeviceSetup(name, data, options=client_options(options or {}))
    credential, selected = the_fleet.credential(name), None
    with tempfile.TemporaryDirectory(prefix="edgemapo-") as scratch:
        if data is not None:
            others = [*the_fleet.names(), *the_fleet.revoked()]
            form = Bundle(bundle).manifest.rows if bundle else None
            selected = select_data(data, name=name, others=others, scratch=Path(scratch), form=form)
        kit = termux_kit(device, credential, selected)
        install = _offer(kit, the_fleet, name) if out is None else _write(kit, Path(out))
    the_fleet.enrol(credential)
    return replace(install, data_files=tuple(selected.files), data_is_cut=selected.is_cut) if selected else install


def _write(kit: Kit, folder: Path) -> TermuxInstall:
    if folder.is_file() or any(folder.glob("*")):
        raise UserError(f"{folder} is not empty. Give a new folder for the kit.")
    write_files(kit, folder)
    return TermuxInstall(command=shlex.join(["sh", f"./{folder.resolve().name}/install.sh"]), invitation=None)


def _offer(kit: Kit, fleet: Fleet, name: str) -> TermuxInstall:
    if archive_bytes(kit) > MAX_DOWNLOAD_BYTES:
        raise UserError(
            f"With its data, the kit is over a download's limit of {MAX_DOWNLOAD_BYTES // 10**6} MB. "
            "Give less data, or write the kit to a folder with --out and copy that."
        )
    write_archive(kit, archive := io.BytesIO())
    invitation = invite(fleet, name, payload=archive.getvalue())
    return TermuxInstall(command=install_command(invitation.url, invitation.public_key_pin), invitation=invitation)
