"""The `edgemapo` command. Device commands are handed over before anything heavy is imported."""

import sys

from ..edge_client import commands as device_commands


def main() -> None:
    if sys.argv[1:2] and sys.argv[1] in device_commands.COMMANDS:
        return device_commands.main()
    with device_commands.as_command():
        from .app import app

        app(prog_name="edgemapo")
