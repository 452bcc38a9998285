"""The Python client for an Android phone, installed by one command in Termux."""

import io
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..aggregator.fleet.folder import Fleet
from ..aggregator.phones.invitations import MAX_DOWNLOAD_BYTES, PhoneInvitation, invite
from ..core.errors import UserError
from ..core.files import PathLike
from .device import DeviceSetup, client_options
from .kit import archive_bytes, write_archive, write_files
from .termux import install_command, termux_kit


@dataclass(frozen=True, kw_only=True)
class TermuxInstall:
    """The `command` to run in Termux, and the `invitation` by which it downloads; None if the kit is in a folder."""

    command: str
    invitation: PhoneInvitation | None


def flash_termux(
    *,
    fleet: PathLike,
    name: str,
    data: PathLike | None = None,
    options: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
) -> TermuxInstall:
    """Enrol `name`, and return the command that installs its kit in Termux.

    The command downloads the kit, once, from `serve --fleet`. With `out`, the kit goes to that new folder instead.
    """
    the_fleet = Fleet(Path(fleet))
    device = DeviceSetup(name, data, options=client_options(options or {}))
    kit = termux_kit(device, credential := the_fleet.credential(name))
    if out is not None:
        if (folder := Path(out)).is_file() or any(folder.glob("*")):
            raise UserError(f"{folder} is not empty. Give a new folder for the kit.")
        write_files(kit, folder)
        the_fleet.enrol(credential)
        return TermuxInstall(command=shlex.join(["sh", f"./{folder.resolve().name}/install.sh"]), invitation=None)
    if archive_bytes(kit) > MAX_DOWNLOAD_BYTES:
        raise UserError(
            f"With {data}, the kit is over a download's limit of {MAX_DOWNLOAD_BYTES // 10**6} MB. "
            "Give less data, or write the kit to a folder with --out and copy that."
        )
    write_archive(kit, archive := io.BytesIO())
    invitation = invite(the_fleet, name, payload=archive.getvalue())
    the_fleet.enrol(credential)
    return TermuxInstall(command=install_command(invitation.url, invitation.public_key_pin), invitation=invitation)
