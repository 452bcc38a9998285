"""Installs an edgemapo command as a systemd user service."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from ..core.errors import UserError
from ..core.files import write_file

UNIT = "edgemapo-serve.service"


def _word(text: str) -> str:
    """Quoted for systemd, which would otherwise expand % and $."""
    escaped = re.sub(r'[\x00-\x1f"\\]', lambda match: f"\\x{ord(match[0]):02x}", text)
    return '"' + escaped.replace("%", "%%").replace("$", "$$") + '"'


def install_service(arguments: Sequence[str]) -> Path:
    """Run `edgemapo ARGUMENTS` in this folder, now and at every boot, until it succeeds."""
    if not shutil.which("systemctl"):
        raise UserError("There is no systemd here. Start the same command from this system's own service manager.")
    if re.search(r"[\x00-\x1f\\]|\s$", str(Path.cwd())):
        raise UserError("systemd cannot name this folder. Run the command from one with a plainer name.")
    command = " ".join(map(_word, [sys.executable, "-P", "-m", "edgemapo.cli", *arguments]))
    path = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd/user", UNIT)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_file(
        path,
        "[Unit]\nDescription=edgemapo aggregator\nStartLimitIntervalSec=0\n\n"
        f"[Service]\nWorkingDirectory={str(Path.cwd()).replace('%', '%%')}\nExecStart={command}\n"
        "Restart=on-failure\nRestartSec=10\nSuccessExitStatus=143\nKillMode=mixed\n\n"
        "[Install]\nWantedBy=default.target\n",
    )
    user = ["systemctl", "--user"]
    # Lingering starts the user's services at boot, with nobody logged in.
    for step in (["loginctl", "enable-linger"], [*user, "enable", UNIT], [*user, "restart", UNIT]):
        if (result := subprocess.run(step, capture_output=True, text=True)).returncode:
            cause = " ".join(result.stderr.split())
            raise UserError(f"Wrote {path}, but `{' '.join(step)}` failed: {cause} Run it from a login session.")
    return path
