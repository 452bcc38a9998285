"""The commands that run on a device. They use argparse, which costs a fraction of typer's memory."""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ..core.errors import UserError

COMMANDS = {"client": "Be a device: get the bundle from the aggregator, and train on local data."}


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
    add = commands.add_parser("client", help=COMMANDS["client"], description=COMMANDS["client"]).add_argument
    add("--broker", required=True, metavar="URL", help="mqtt://127.0.0.1:1883, or mqtts://user@host")
    add("--name", required=True, help="this device's name")
    add("--data", required=True, metavar="FILE", help="an .npz file with x and y")
    add("--state", metavar="DIR", help="where the model is kept (default: ~/.local/state/edgemapo/NAME)")
    add("--once", action="store_true", help="exit when the run ends")
    add("--ca", metavar="FILE", help="the authority that signed the broker's certificate")
    add("--threads", type=int, default=1, metavar="N", help="cores to train on (default: 1)")
    add("--wait-s", type=float, default=5.0, metavar="S", help="how long to try for the first connection")
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    options = vars(_parser().parse_args(arguments))
    del options["command"]
    with as_command():
        from .client import client

        client(**options)
