"""The peer: Flower with PyTorch, as its users write it. It runs in Flower's environment, and prints one JSON line.

The client is Flower's lightest (`start_client`: one process, no TLS), with plain SGD on one thread. It reads the
weights into its module in place and hands back views, so that it makes no copy that Flower does not force.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

_RATE = 0.01


def _learner(task: str, data: str, steps: int) -> tuple[Any, Callable[[], int]]:
    """The module, and a function that takes a round's steps and gives the number of training rows."""
    import torch

    from edgemapo.models import TASKS, resnet

    torch.set_num_threads(1)
    module = (resnet.ResNet18 if task == "resnet18" else TASKS[task].build)().train()  # the server sends the weights
    with np.load(data) as file:
        x, y = (torch.from_numpy(file[name][~file["is_test"]]) for name in ("x", "numbers"))
    optimiser = torch.optim.SGD(module.parameters(), lr=_RATE)

    def train() -> int:
        for _ in range(steps):
            rows = torch.randint(len(x), (TASKS[task].batch_rows,))
            optimiser.zero_grad()
            output = module(x[rows] / 255 if x.dtype == torch.uint8 else x[rows].long())
            torch.nn.functional.cross_entropy(output.flatten(0, -2), y[rows].flatten()).backward()
            optimiser.step()
        optimiser.zero_grad()
        return len(x)

    return module, train


def client(address: str, task: str, data: str, steps: str) -> dict[str, Any]:
    import flwr

    module, train = _learner(task, data, int(steps))
    views = [value.numpy() for value in module.state_dict().values()]

    class Client(flwr.client.NumPyClient):
        def fit(self, parameters: list[Any], config: dict[str, Any]) -> tuple[list[Any], int, dict[str, Any]]:
            for view, received in zip(views, parameters, strict=True):
                view[...] = received
            return views, train(), {}

    flwr.client.start_client(server_address=address, client=Client().to_client(), insecure=True)
    return {"peak_rss_bytes": 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])}


def server(address: str, weights: str, rounds: str, devices: str) -> dict[str, Any]:
    import flwr

    ends_s, payloads, count = [], [], int(devices)

    class Timed(flwr.server.strategy.FedAvg):
        def aggregate_fit(self, server_round: int, results: list[Any], failures: list[Any]) -> Any:
            if len(results) != count:
                raise RuntimeError(f"round {server_round} failed: {failures}")
            mixed, metrics = super().aggregate_fit(server_round, results, failures)
            ends_s.append(time.perf_counter())
            payloads.append(sum(map(len, results[0][1].parameters.tensors)) + sum(map(len, mixed.tensors)))
            return mixed, metrics

    with np.load(weights) as file:
        initial = flwr.common.ndarrays_to_parameters(list(file.values()))
    strategy = Timed(
        fraction_evaluate=0, min_fit_clients=count, min_available_clients=count, initial_parameters=initial
    )
    flwr.server.start_server(server_address=address, config=flwr.server.ServerConfig(int(rounds)), strategy=strategy)
    round_s = statistics.median(end - start for start, end in pairwise(ends_s))
    return {"round_s": round_s, "round_bytes": statistics.median(payloads)}


def step(task: str, data: str, steps: str) -> dict[str, Any]:
    from benchmarks.against_flower.timing import median_s

    return {"step_s": median_s(_learner(task, data, int(steps))[1]) / int(steps)}


if __name__ == "__main__":
    print(json.dumps({"client": client, "server": server, "step": step}[sys.argv[1]](*sys.argv[2:])))
