"""The commands that run on a device. They use argparse, which costs a fraction of typer's memory."""

import argparse
import json
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..core.errors import UserError

COMMANDS = {
    "client": "Be a device: get the bundle from the aggregator, and train on local data.",
    "doctor": "Say why this device cannot join or measure.",
}


@contextmanager
def as_command() -> Iterator[None]:
    """Log to stderr, unwind on SIGTERM as on Ctrl-C, and give a user's mistake one message."""
    # Must precede numpy: idle BLAS threads cost memory, and fight the engine for cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("edgemapo").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    except UserError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {error}. Check the path, its permissions and the free space.")
    except KeyboardInterrupt:
        sys.exit(130)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="edgemapo")
    commands = parser.add_subparsers(dest="command", required=True)
    parsers = {name: commands.add_parser(name, help=text, description=text) for name, text in COMMANDS.items()}
    add = parsers["client"].add_argument
    add("--kit", metavar="DIR", help="a kit from `edgemapo flash`")
    add("--broker", metavar="URL", help="without a kit: mqtt://127.0.0.1:1883, or mqtts://user@host")
    add("--name", help="without a kit: this device's name")
    add("--data", metavar="FILE", help="this device's rows (default: the kit's)")
    add("--state", metavar="DIR", help="where the model is kept (default: ~/.local/state/edgemapo/NAME)")
    add("--once", action="store_true", help="exit when the run ends")
    add("--ca", metavar="FILE", help="the authority that signed the broker's certificate")
    add("--engine", help="what runs the graphs: onnx (default) or executorch")
    add("--threads", type=int, metavar="N", help="cores to train on (default: 1)")
    add("--meter", help="the energy meter: auto (default), none, estimate, or a meter's name")
    add("--shunt-ohms", type=float, metavar="R", help="the shunt of an INA sensor")
    add("--memory-budget-mib", type=int, metavar="N", help="decline runs that need more")
    add("--max-temperature-c", type=float, metavar="C", help="sit out when this hot (default: 80)")
    add("--min-battery-percent", type=int, metavar="N", help="sit out below this charge (default: 20)")
    add("--wait-s", type=float, metavar="S", help="how long to try for the first connection (default: 5)")
    add = parsers["doctor"].add_argument
    add("--kit", metavar="DIR", default=argparse.SUPPRESS, help="the kit to check (default: the installed one)")
    add("--data", metavar="FILE", help="the rows to check (default: the kit's)")
    add("--state", metavar="DIR", help="the client's state folder, which holds its log (default: the usual one)")
    add("--json", action="store_true", help="print only JSON")
    add = commands.add_parser("profile", help="Test MAPO's memory claim on this device.").add_argument
    add("bundle", metavar="BUNDLE", help="a file from `edgemapo export`")
    add("--json", action="store_true", help="print only JSON")
    return parser


def _doctor(as_json: bool, options: dict[str, Any]) -> None:
    from .doctor import doctor

    findings, marks = doctor(**options), {True: "ok", False: "FAIL", None: "note"}
    if as_json:
        print(json.dumps([finding._asdict() for finding in findings], indent=2))
    else:
        print("\n".join(f"{marks[passed]:4}  {check:12}  {text}" for check, passed, text in findings))
    sys.exit(int(any(finding.passed is False for finding in findings)))


def _client(options: dict[str, Any]) -> None:
    from .client import client
    from .service.workspace import NewRun

    try:
        client(**options, one_run=True)
    except NewRun:  # a fresh process holds nothing over from the last run, so its figures are its own
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def main() -> None:
    options = vars(_parser().parse_args())
    with as_command():
        match options.pop("command"):
            case "client":
                _client(options)
            case "doctor":
                _doctor(options.pop("json"), options)
            case _:
                from .profile.measuring import as_text, profile

                result = profile(options["bundle"])
                print(json.dumps(result, indent=2) if options["json"] else as_text(result))
