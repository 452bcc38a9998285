"""A very long run, watched from outside: `serve --fleet` and real clients, on mlp-200k and Fashion-MNIST. Linux only.

Three devices take one local step a round. A fourth is away from the first hundredth of the run to the last.
Growth of memory compares the highest RSS in the last tenth of the run with that in the second tenth.
"""

import argparse
import os
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks.shared import datasets
from benchmarks.shared.kits import write_kit
from benchmarks.shared.tables import markdown_table
from benchmarks.shared.watching import ONE_THREAD, Watched, started, status_bytes
from edgemapo.aggregator.brokers.embedded import free_port
from edgemapo.aggregator.fleet import init
from edgemapo.aggregator.store.database import read_run
from edgemapo.core.errors import UserError
from edgemapo.edge_client.commands import as_command
from edgemapo.export.exporter import export

_NAMES, _ROWS, _MIB = ("a", "b", "c", "away"), 6000, 2**20
Figure = tuple[str, float, float | None]  # a label, the value, and its bound


def _size(*paths: Path) -> int:
    total = 0
    for path in paths:
        with suppress(FileNotFoundError):
            total += _size(*path.iterdir()) if path.is_dir() else path.stat().st_size
    return total


def _round(run: Path) -> int:
    with suppress(UserError), read_run(run) as store:
        return store.round
    return 0


def measure(folder: Path, rounds: int) -> list[Figure]:
    table, run, fleet = (
        datasets.fashion_mnist(),
        folder / "run",
        init(folder / "fleet", ["127.0.0.1"], port=free_port()),
    )
    bundle = export("mlp-200k", folder / "model.bundle", data=table)
    for index, name in enumerate(_NAMES):
        rows = np.arange(index * _ROWS, (index + 1) * _ROWS)
        np.savez(folder / f"{name}.npz", x=table.x[rows], y=table.y[rows], is_test=rows % 100 == 0)
        write_kit(fleet, folder / name, folder / f"{name}.npz")
    most = defaultdict[str, float](float)
    with ExitStack() as stack:

        def start(name: str, *arguments: object) -> Watched:
            command = [sys.executable, "-P", "-m", "edgemapo.cli", *arguments]
            return stack.enter_context(started(command, folder / f"log-{name}", {**os.environ, **ONE_THREAD}))

        def client(name: str) -> Watched:
            return start(name, "client", "--kit", folder / name, "--state", folder / name / "state")

        settings = ["--rounds", rounds, "--steps=1", "--min-devices", len(_NAMES), "--json"]
        server = start("server", "serve", bundle.path, "--out", run, "--fleet", fleet.folder, *settings)
        clients, left_at, back_at = {name: client(name) for name in _NAMES}, None, None
        while server.process.poll() is None:
            round = _round(run)
            if left_at is None and round >= rounds / 100:
                clients["away"].stop()
                left_at = round
            if back_at is None and round >= 0.99 * rounds:
                clients["away"], back_at = client("away"), round
            tenth = min(9, 10 * round // rounds) if round < rounds else "end"
            for key, value in {
                f"aggregator {tenth}": status_bytes(server.process.pid, "VmRSS"),
                f"device {tenth}": status_bytes(clients["a"].process.pid, "VmRSS"),
                "database": _size(*run.glob("run.sqlite*")),
                "run": _size(run),
                "state": _size(folder / "a/state"),
                "logs": _size(server.log.with_suffix(".err"), *fleet.folder.glob("*.log*")),
            }.items():
                most[key] = max(most[key], value)
            time.sleep(0.25)
        report, written_bytes = server.result(), psutil.Process(clients["a"].process.pid).io_counters().write_bytes
    if {device["model_digest"] for device in report["devices"].values()} != {report["model_digest"]}:
        raise UserError("A device did not end on the aggregator's model.")
    with read_run(run) as store:
        answers = (answer for answer in store.answers.records(after_round=back_at) if answer.device == "away")
        first = min(answers, key=lambda answer: (answer.round, -answer.phase))
    caught_up_bytes, caught_up_us = first.catch_up_bytes, first.catch_up_wall_us + first.transfer_wall_us
    model_bytes, entry_bytes = 4 * bundle.manifest.weight_count, report["devices"]["a"]["catch_up_bytes"] / rounds
    return [
        ("Accuracy at the end, %", 100 * report["accuracy"], None),
        *(
            (f"The {who}'s RSS in the last tenth, MiB", most[f"{who} 9"] / _MIB, None)
            for who in ("aggregator", "device")
        ),
        *(
            (f"Its growth: {who}, MiB", (most[f"{who} 9"] - most[f"{who} 1"]) / _MIB, 8)
            for who in ("aggregator", "device")
        ),
        ("The run's database at its largest, MiB", most["database"] / _MIB, 100),
        ("The rest of the run's folder, in models", (most["run"] - most["database"]) / model_bytes, 8),
        ("The aggregator's and broker's logs, KiB", most["logs"] / 1024, 1024),
        ("A device's state at its largest, in models", most["state"] / model_bytes, 4.5),
        ("Written to its card a round, in log entries", written_bytes / rounds / entry_bytes, 3),
        ("A log entry, bytes", entry_bytes, None),
        ("Fetched after the long absence, in models", caught_up_bytes / model_bytes, 1.3),
        ("From connecting to caught up, s", caught_up_us / 1e6, None),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=100_000)
    if (rounds := parser.parse_args().rounds) < 30_000:
        parser.error("--rounds must be at least 30000, or the run ends before the absent device is back")
    with as_command(), tempfile.TemporaryDirectory(prefix="edgemapo-endurance-") as folder:
        figures = measure(Path(folder), rounds)
    missed = [label for label, value, bound in figures if bound is not None and value > bound]
    lines = [
        (label, f"{value:,.2f}", f"{bound}: MISSED" if label in missed else str(bound or ""))
        for label, value, bound in figures
    ]
    print(markdown_table([("Figure", "Measured", "Bound"), *lines]))
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
