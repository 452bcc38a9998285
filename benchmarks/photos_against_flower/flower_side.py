"""Measures Flower in its own environment."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import torch

from benchmarks.photos_against_flower.case import DEVICES, TARGET, Case
from benchmarks.photos_against_flower.costs import CpuLog, Side, Spent
from benchmarks.photos_against_flower.peer import load_model
from benchmarks.photos_against_flower.tuning import Tuned, features_of, tune
from benchmarks.shared.flower import variables_for
from benchmarks.shared.watching import Watched, started, watch, watch_to_end
from edgemapo.aggregator.brokers.embedded import free_port

_START = "flower-start.npz"


def prepare(case: Case) -> Tuned:
    """Write what the server starts from and scores on, and find the best settings."""
    model = load_model(case.model)
    test, head = features_of(model, case.test), model.classifier
    np.savez(case.folder / _START, features=test.x, labels=test.labels, **head.state_dict())
    devices = [features_of(model, data / "train") for data in case.devices.values()]
    torch.set_num_threads(1)  # a head's steps are so small that threads only wait for each other
    return tune(head, devices)


def measure(case: Case, python: Path, tuned: Tuned, *, most_rounds: int) -> Side:
    """`most_rounds` is for all devices at once. A smaller cohort gets more rounds, to make as many updates."""
    folder, address = case.folder / "flower", f"127.0.0.1:{free_port()}"
    variables = variables_for(folder)
    with ExitStack() as stack:

        def start(name: str, role: str, *arguments: object) -> Watched:
            command = [python, "-m", "benchmarks.photos_against_flower.peer", role, address, *arguments]
            return stack.enter_context(started(command, folder / f"flower-{name}", variables))

        rounds = most_rounds * DEVICES // tuned.per_round
        server = start("server", "server", case.folder / _START, DEVICES, tuned.per_round, rounds, TARGET)
        watch([server], lambda: server.has_socket(psutil.CONN_LISTEN))
        clients = [
            start(name, "client", case.model, data / "train", tuned.rate, seed)
            for seed, (name, data) in enumerate(case.devices.items())
        ]
        cpu = CpuLog(clients)
        watch_to_end([server, *clients], cpu.sample)
        peak = max(max(each.peak_rss_bytes, each.result()["peak_rss_bytes"]) for each in clients)
        done = server.result()["rounds"]
    pretrained_bytes, head_bytes, spent = DEVICES * (case.model / "model.safetensors").stat().st_size, 0, []
    for round, record in enumerate(done, start=1):
        head_bytes += record["bytes_each_way"]
        spent.append(
            Spent(
                round=round,
                accuracy=record["accuracy"],
                updates=round * tuned.per_round,
                cpu_s=cpu.cpu_s(by_s=record["end_s"]),
                bytes_up=head_bytes,
                bytes_down=pretrained_bytes + head_bytes,
            )
        )
    return Side(peak, spent)
