"""Measures edgemapo as a fleet runs it: `serve --fleet` with Mosquitto and TLS, and clients with kits and meters."""

import os
import statistics
import sys
import time
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import Any

import psutil

from benchmarks.against_flower.case import STEPS, Case
from benchmarks.shared.kits import write_kit
from benchmarks.shared.watching import ONE_THREAD, Watched, started, status_bytes, watch, watch_to_end
from edgemapo.aggregator.brokers.embedded import free_port
from edgemapo.aggregator.fleet import init
from edgemapo.aggregator.serve import fleet_broker
from edgemapo.aggregator.store.database import read_run
from edgemapo.core.errors import UserError
from edgemapo.core.protocol.messages import Phase

_SETTLE_S = 0.5


def measure(case: Case, engine: str) -> dict[str, Any]:
    folder = case.folder / engine
    fleet, run = init(folder / "fleet", ["127.0.0.1"], port=free_port()), folder / "run"
    for name, data in case.data.items():
        write_kit(fleet, folder / name, data)
    first, snapshots = next(iter(case.data)), set[Path]()
    state = folder / first / "state"
    with ExitStack() as stack:

        def start(name: str, *arguments: object) -> Watched:
            command = [sys.executable, *arguments]
            return stack.enter_context(started(command, folder / f"{engine}-{name}", {**os.environ, **ONE_THREAD}))

        def client(name: str, state: str) -> Watched:
            options = ["--kit", folder / name, "--state", folder / name / state, "--engine", engine, "--once"]
            return start(f"{name}-{state}", "-P", "-m", "edgemapo.cli", "client", *options)

        with fleet_broker(fleet):
            idle_bytes = _idle_bytes(client(first, "idle"))
        settings = ["--rounds", case.rounds, "--steps", STEPS, "--min-devices", len(case.data), "--evaluate-every", 0]
        settings.append("--no-fit-steps")  # so that both sides always take the same steps
        serving = ["serve", case.bundle, "--out", run, "--fleet", fleet.folder, "--no-dashboard", "--json", *settings]
        server = start("server", "-P", "-m", "edgemapo.cli", *serving)
        watch([server], lambda: server.has_socket(psutil.CONN_ESTABLISHED))
        clients = [client(name, "state") for name in case.data]
        watch_to_end([server, *clients], lambda: snapshots.update(state.glob("weights-*")))
        report = server.result()
        timed = ["-m", "benchmarks.against_flower.our_step", state, case.data[first], engine, STEPS]
        step = start("step", *timed, report["settings"]["rate"]).result()
    devices = report["devices"].values()
    if any(device["updates"] != case.rounds for device in devices):
        raise UserError(f"A device missed rounds of {case.task}, so its times would not compare: {report['events']}.")
    # A client resets the kernel's mark, and the probe can miss a peak between resets; its own meter cannot.
    peaks = [*(each.peak_rss_bytes for each in clients), *(device["peak_rss_bytes"] for device in devices)]
    with read_run(run) as store:
        ends_s = [record.time for record in store.rounds.records()]
        updates = (answer for answer in store.answers.records(after_round=1) if answer.phase == Phase.TRAIN)
        moved = [update.bytes_up + update.bytes_down for update in updates]
        weight_bytes = 4 * store.bundle.manifest.weight_count
    return step | {
        "peak_rss_bytes": max(peaks),
        "idle_rss_bytes": idle_bytes,
        "weight_bytes": weight_bytes,
        "round_s": statistics.median(end - start for start, end in pairwise(ends_s)),
        "round_bytes": statistics.median(moved),
        "run_bytes": max(device["bytes_up"] + device["bytes_down"] for device in devices),
        "weight_writes": len(snapshots),
    }


def _idle_bytes(client: Watched) -> int:
    """The RSS of a client that is connected, with no run announced."""
    watch([client], lambda: client.has_socket(psutil.CONN_ESTABLISHED))
    time.sleep(_SETTLE_S)
    idle_bytes = status_bytes(client.process.pid, "VmRSS")
    client.stop()
    return idle_bytes
