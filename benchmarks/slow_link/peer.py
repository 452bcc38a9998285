"""The peer on the slow link: Flower's FedAvg with PyTorch. It runs in Flower's environment.

A client is Flower's lightest, with no TLS, and is never asked to evaluate. `rehearse` does the same arithmetic in one
process with no link, for tuning.
"""

import json
import socket
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks.slow_link.models import TASK, Judge, keep
from edgemapo.models import TASKS

Arrays = list[np.ndarray]


class Tuning(NamedTuple):
    """Local SGD, whose momentum starts afresh each round, and FedAvgM's momentum at the server."""

    steps: int
    rate: float
    momentum: float
    server_momentum: float


def _learner(data: Path, tuning: Tuning, seed: int) -> Callable[[Arrays], tuple[Arrays, int]]:
    module = TASKS[TASK].build().train()
    views = [value.numpy() for value in module.state_dict().values()]
    with np.load(data) as file:
        x, y = (torch.from_numpy(file[name][~file["is_test"]]) for name in ("x", "numbers"))
    optimiser = torch.optim.SGD(module.parameters(), lr=tuning.rate, momentum=tuning.momentum)
    chance = np.random.default_rng([seed, *data.stem.encode()])

    def train(weights: Arrays) -> tuple[Arrays, int]:
        for view, received in zip(views, weights, strict=True):
            view[...] = received
        optimiser.state.clear()
        for rows in torch.from_numpy(chance.integers(len(x), size=(tuning.steps, TASKS[TASK].batch_rows))):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(module(x[rows]), y[rows]).backward()
            optimiser.step()
        return views, len(x)

    return train


def _strategy(weights: str, devices: int, tuning: Tuning) -> Any:
    """With no momentum, Flower's FedAvgM is its FedAvg."""
    import flwr

    with np.load(weights) as file:
        initial = flwr.common.ndarrays_to_parameters(list(file.values()))
    return flwr.server.strategy.FedAvgM(
        fraction_evaluate=0,
        min_fit_clients=devices,
        min_available_clients=devices,
        initial_parameters=initial,
        server_momentum=tuning.server_momentum,
        accept_failures=False,
    )


def _flat(arrays: Arrays) -> np.ndarray:
    return np.concatenate([each.ravel() for each in arrays], dtype=np.float32)


def client(tuning: Tuning, seed: str, address: str, data: str, gate: str) -> None:
    """It connects once `gate` exists, or gRPC would back off while the other clients load."""
    import flwr

    train = _learner(Path(data), tuning, int(seed))

    class Client(flwr.client.NumPyClient):
        def fit(self, parameters: Arrays, config: dict[str, Any]) -> tuple[Arrays, int, dict[str, Any]]:
            return *train(parameters), {}

    print("loaded", flush=True)
    while not Path(gate).exists():
        time.sleep(0.05)
    flwr.client.start_client(server_address=address, client=Client().to_client(), insecure=True)


def server(tuning: Tuning, weights: str, devices: str, rounds: str, models: str) -> None:
    """It prints its port, which it picks only once it has loaded, so that nothing takes it meanwhile."""
    import flwr

    def evaluate(round: int, arrays: Arrays, _config: dict[str, Any]) -> None:
        if round:
            keep(Path(models), round, _flat(arrays))

    strategy = _strategy(weights, int(devices), tuning)
    strategy.evaluate_fn = evaluate
    serving = flwr.server.Server(client_manager=flwr.server.SimpleClientManager(), strategy=strategy)
    serving.set_max_workers(int(devices))  # on two cores it would otherwise serve six clients, and then the rest
    with socket.create_server(("127.0.0.1", 0)) as probe:
        print(port := probe.getsockname()[1], flush=True)
    address = f"127.0.0.1:{port}"
    flwr.server.start_server(server_address=address, server=serving, config=flwr.server.ServerConfig(int(rounds)))


def rehearse(tuning: Tuning, seed: int, weights: str, data: list[Path]) -> Iterator[float]:
    """The accuracy after each round, without end."""
    from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays

    learners, judge = [_learner(path, tuning, seed) for path in data], Judge(data)
    strategy = _strategy(weights, len(data), tuning)
    arrays, round = parameters_to_ndarrays(strategy.initial_parameters), 0
    while round := round + 1:
        trained = (train(arrays) for train in learners)
        fits = [(None, FitRes(Status(Code.OK, ""), ndarrays_to_parameters(each), rows, {})) for each, rows in trained]
        arrays = parameters_to_ndarrays(strategy.aggregate_fit(round, fits, [])[0])
        yield judge.accuracy(_flat(arrays))


if __name__ == "__main__":
    {"client": client, "server": server}[sys.argv[1]](Tuning(**json.loads(sys.argv[2])), *sys.argv[3:])
