"""The Mosquitto that is installed on this machine."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from ...core.errors import UserError
from .config import Plugins

_FIRST_WITHOUT_FILE_OPTIONS = (3, 0)
# Under the program's prefix. Debian has a folder for each processor, and Fedora has lib64.
_PLUGIN_FOLDERS = ("lib*", "lib*/mosquitto", "lib/*-linux-*", "lib/*-linux-*/mosquitto")


def find_program() -> Path:
    found = shutil.which("mosquitto", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/usr/local/sbin:/opt/homebrew/sbin")
    if not found:
        raise UserError("A fleet needs Mosquitto. Run `sudo apt install mosquitto`, or `brew install mosquitto`.")
    return Path(found).absolute()


def needed_plugins(program: Path) -> Plugins | None:
    """None for a Mosquitto that reads the password and access files itself."""
    usage = subprocess.run([program, "-h"], capture_output=True, text=True, errors="replace").stdout
    version = re.search(r"version (\d+)\.(\d+)", usage)
    if not version or (int(version[1]), int(version[2])) < _FIRST_WITHOUT_FILE_OPTIONS:
        return None
    return Plugins(
        passwords=_plugin(program, "mosquitto_password_file.so"), access=_plugin(program, "mosquitto_acl_file.so")
    )


def _plugin(program: Path, name: str) -> str:
    """Its path or, failing that, its bare name, which the system's loader then looks for."""
    prefix = program.resolve().parent.parent
    return str(next((path for folder in _PLUGIN_FOLDERS for path in prefix.glob(f"{folder}/{name}")), name))
