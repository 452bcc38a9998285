"""A running device, reached with the user's own `ssh`, and so with their keys and known hosts."""

import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import IO

from ..core.errors import UserError
from .kit import Kit, write_archive
from .on_device.install import PYTHON

_URL = re.compile(r"ssh://(?P<user>\w[\w.-]*@)?(?P<host>\w[\w.-]*|\[[0-9A-Fa-f:.]+\])(:(?P<port>\d{1,5}))?/?")
_PROBE = (
    "import platform, shutil, sys; "
    "print('edgemapo', '%d.%d' % sys.version_info[:2], platform.machine(), sys.maxsize > 2**32, "
    "shutil.disk_usage('/var/tmp').free)"
)
_RECEIVE = 'umask 077; d=$(mktemp -d /var/tmp/edgemapo.XXXXXX) && { tar -xmf - -C "$d" && echo "$d" || ! rm -r "$d"; }'
_INSTALL = """trap 'rm -rf "$1"' EXIT; trap 'exit 1' HUP INT TERM
if [ "$(id -u)" = 0 ]; then python3 -B "$1/install.py"; else sudo python3 -B "$1/install.py"; fi"""


class Host:
    def __init__(self, url: str, config: Path | None = None) -> None:
        if not (parts := _URL.fullmatch(url)):
            raise UserError("Cannot read the target's URL. Write ssh://user@host or ssh://user@host:port.")
        self.url = url
        self._destination = (parts["user"] or "") + parts["host"].strip("[]")
        self._options = ["-o", "ConnectTimeout=15", "-o", "ServerAliveInterval=15"]
        self._options += ["-p", parts["port"]] if parts["port"] else []
        self._options += ["-F", str(config)] if config else []

    def probe(self) -> tuple[str, str, int]:
        """Its Python, processor and free bytes."""
        found = re.search(r"edgemapo (\S+) (\S+) (\w+) (\d+)", self._run([PYTHON, "-c", _PROBE]))
        if not found:
            raise UserError(f"{self} did not run Python. Give a user who has a shell there.")
        if found[3] != "True":
            raise UserError(f"{self} runs a 32-bit system, for which there is no ONNX Runtime. Install a 64-bit one.")
        return found[1], found[2], int(found[4])

    def install(self, kit: Kit) -> None:
        with tempfile.TemporaryFile() as archive:
            write_archive(kit, archive)
            archive.seek(0)
            folder = self._run(["sh", "-c", _RECEIVE], archive).split()[-1]
        command = ["sh", "-c", _INSTALL, "sh", folder]
        if not sys.stdin.isatty():
            self._run(command)
        elif subprocess.run(self._ssh(command, "-t"), stdout=sys.stderr).returncode:  # sudo may ask for a password
            raise UserError(f"The installation on {self} failed. Mend the cause shown above, and flash again.")

    def _ssh(self, command: list[str], *options: str) -> list[str]:
        return ["ssh", *self._options, *options, "--", self._destination, shlex.join(command)]

    def _run(self, command: list[str], source: IO[bytes] | int = subprocess.DEVNULL) -> str:
        result = subprocess.run(self._ssh(command), stdin=source, capture_output=True, text=True, errors="replace")
        if result.returncode:
            cause = result.stderr.strip().rpartition("\n")[2].removeprefix("error: ").rstrip(".")
            raise UserError(f"Cannot flash {self}: {cause}. Check that `ssh {self}` works, with python3 and sudo.")
        return result.stdout

    def __str__(self) -> str:
        return self.url
