"""Measures Flower in its own environment."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import psutil

from benchmarks.against_flower.case import STEPS, Case
from benchmarks.shared.flower import variables_for
from benchmarks.shared.watching import started, watch, watch_to_end
from edgemapo.aggregator.brokers.embedded import free_port


def measure(case: Case, python: Path) -> dict[str, Any]:
    folder, address = case.folder / "flower", f"127.0.0.1:{free_port()}"
    variables = variables_for(folder)
    with ExitStack() as stack:

        def start(name: str, *arguments: object) -> Any:
            command = [python, "-m", "benchmarks.against_flower.peer", *arguments]
            return stack.enter_context(started(command, folder / f"flower-{name}", variables))

        server = start("server", "server", address, case.weights, case.rounds, len(case.data))
        watch([server], lambda: server.has_socket(psutil.CONN_LISTEN))
        clients = [start(name, "client", address, case.task, data, STEPS) for name, data in case.data.items()]
        watch_to_end([server, *clients])
        peak = max(max(each.peak_rss_bytes, each.result()["peak_rss_bytes"]) for each in clients)
        step = start("step", "step", case.task, next(iter(case.data.values())), STEPS).result()
        return server.result() | step | {"peak_rss_bytes": peak}
