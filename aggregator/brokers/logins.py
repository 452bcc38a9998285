"""Who has logged in to a fleet's Mosquitto, going by its log."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

LOG = "mosquitto.log"
_STARTED = re.compile(r"\S+ mosquitto version \S+ starting")
_ARRIVED = re.compile(r"\S+ New client connected from \S+ as (\S+) ")  # a client's id is its user name
_LEFT = re.compile(r"\S+ Client (\S+) .*(disconnect|closed its connection)")


class Logins(NamedTuple):
    connected: set[str]
    refused: bool


def read_logins(folder: Path) -> Logins:
    """Since the broker last started, as far as the log goes back. It does not name those whom it refused."""
    connected, refused = set[str](), False
    with suppress(FileNotFoundError), (folder / LOG).open(errors="replace") as lines:
        for line in lines:
            if _STARTED.match(line):
                connected, refused = set[str](), False
            elif arrived := _ARRIVED.match(line):
                connected.add(arrived[1])
            elif "not authorised" in line:
                refused = True
            elif left := _LEFT.match(line):
                connected.discard(left[1])
    return Logins(connected=connected, refused=refused)
