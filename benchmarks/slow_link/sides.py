"""Runs either side behind the slow links, and times both by one rule."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

from benchmarks.shared.flower import variables_for
from benchmarks.shared.kits import write_kit
from benchmarks.shared.watching import ONE_THREAD, Watched, started, watch
from benchmarks.slow_link.models import Judge, kept_path
from benchmarks.slow_link.proxy import Links, Shape
from edgemapo.aggregator.brokers.embedded import free_port
from edgemapo.aggregator.fleet import init
from edgemapo.core.bundle import Bundle
from edgemapo.simulation.smartwatch import BUNDLE, smartwatch

_MOST_FLOWER_ROUNDS = 30


@dataclass(frozen=True)
class Course:
    """What both sides are given, and what they must reach."""

    weights: Path
    data: dict[str, Path]
    shape: Shape
    accuracy: float


class Arrival(NamedTuple):
    """The first model that was good enough. Bytes are a device's mean, as the links carried them."""

    time_s: float
    first_round_s: float
    rounds: int
    accuracy: float
    bytes_up: int
    bytes_down: int


def prepare(folder: Path, shape: Shape, accuracy: float, devices: int | None = None) -> Course:
    """The demo's rows and split, and the initial weights out of its bundle."""
    table, bundle, data = smartwatch(), Bundle(BUNDLE), {}
    assert table.is_test is not None
    np.savez(weights := folder / "initial.npz", *bundle.manifest.views(bundle.initial_weights()))
    for name, rows in list(table.owners().items())[:devices]:
        data[name], y = folder / f"{name}.npz", table.y[rows].astype(np.int64)
        np.savez(data[name], x=table.x[rows].astype(np.float32), y=y, numbers=y, is_test=table.is_test[rows])
    return Course(weights, data, shape, accuracy)


def _timed(course: Course, links: Links, models: Path, server: Watched, clients: Sequence[Watched]) -> Arrival | None:
    """None if the run ends short of the accuracy. The server stamps each model, so scoring it adds no time."""
    judge, everyone, times_s = Judge(course.data.values()), [server, *clients], []
    watch(everyone, lambda: all(proxy.knocked for proxy in links.proxies))
    opened_at = links.open()
    for round in count(1):
        path = kept_path(models, round)
        watch(everyone, lambda path=path: path.exists() or server.process.returncode is not None)
        if not path.exists():
            break
        with np.load(path) as file:
            held_at, accuracy = float(file["held_at"]), judge.accuracy(file["weights"])
        times_s.append(held_at - opened_at)
        if accuracy >= course.accuracy:
            moved = np.mean([(each.up.bytes_by(held_at), each.down.bytes_by(held_at)) for each in links.proxies], 0)
            return Arrival(times_s[-1], times_s[0], round, accuracy, *map(int, moved))
    return None


def ours(course: Course, folder: Path, bundle: Path, settings: Mapping[str, Any]) -> Arrival | None:
    """A fleet with Mosquitto and TLS, and clients with kits, meters and empty cards."""
    (models := folder / "models").mkdir(parents=True)
    fleet = init(folder / "fleet", ["127.0.0.1"], port=free_port())
    with ExitStack() as stack:
        links = stack.enter_context(Links(fleet.address.port, len(course.data), course.shape).running())

        def start(name: str, *arguments: object) -> Watched:
            return stack.enter_context(started([sys.executable, *arguments], folder / name, os.environ | ONE_THREAD))

        kits = [
            write_kit(fleet, folder / "kits" / name, data, port=proxy.port)
            for (name, data), proxy in zip(course.data.items(), links.proxies, strict=True)
        ]
        chosen = json.dumps({"min_devices": len(kits), **settings})
        server = start(
            "aggregator", "-m", "benchmarks.slow_link.aggregator", bundle, fleet.folder, folder / "run", models, chosen
        )
        watch([server], lambda: server.has_socket(psutil.CONN_ESTABLISHED))
        command = ["-P", "-m", "edgemapo.cli", "client", "--once"]
        clients = [start(kit.name, *command, "--kit", kit, "--state", kit / "state") for kit in kits]
        return _timed(course, links, models, server, clients)


def flower(course: Course, folder: Path, python: Path, tuning: Mapping[str, float], seed: int) -> Arrival | None:
    (models := folder / "models").mkdir(parents=True)
    variables, gate = variables_for(folder), folder / "gate"
    with ExitStack() as stack:

        def start(name: str, role: str, *arguments: object) -> Watched:
            command = [python, "-m", "benchmarks.slow_link.peer", role, json.dumps(tuning), *arguments]
            return stack.enter_context(started(command, folder / name, variables))

        server = start("flower-server", "server", course.weights, len(course.data), _MOST_FLOWER_ROUNDS, models)
        watch([server], lambda: server.log.read_text() and server.has_socket(psutil.CONN_LISTEN))
        links = stack.enter_context(Links(int(server.log.read_text()), len(course.data), course.shape).running())
        clients = [
            start(name, "client", seed, f"127.0.0.1:{proxy.port}", data, gate)
            for (name, data), proxy in zip(course.data.items(), links.proxies, strict=True)
        ]
        watch([server, *clients], lambda: all(each.log.read_text() for each in clients))
        gate.touch()
        return _timed(course, links, models, server, clients)
