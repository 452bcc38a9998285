"""The peer: Flower with PyTorch. It runs in Flower's environment, and prints one JSON line.

It does what Flower's example flowertune-vit does: all but the head is frozen, only the head is sent, FedAvg combines
the heads, and each round is one epoch of a fresh Adam in batches of 32, through the whole model.

It is spared four costs of that example. The client is Flower's lightest (`start_client`: one process, no TLS), it
builds its model once and not in each round, it has no loader processes, and it takes no random crops.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn

SIDE, BATCH_ROWS = 112, 32
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def load_model(folder: str | Path) -> Any:
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained(folder)
    model.dinov2.requires_grad_(False)
    return model


def photos_in(folder: str | Path) -> list[Path]:
    return sorted(Path(folder).rglob("*.jpg"))


def labels_of(paths: list[Path], model: Any) -> Tensor:
    numbers = {name: number for number, name in model.config.id2label.items()}
    return torch.tensor([numbers[path.parent.name] for path in paths])


def read_photos(paths: list[Path]) -> Tensor:
    """(n, 3, SIDE, SIDE), cropped about the centre and standardised."""
    images = [ImageOps.fit(Image.open(path).convert("RGB"), (SIDE, SIDE), Image.Resampling.BILINEAR) for path in paths]
    pixels = torch.from_numpy(np.stack(images)) / 255
    return ((pixels - torch.tensor(MEAN)) / torch.tensor(STD)).permute(0, 3, 1, 2).contiguous()


def train_epoch(head: nn.Module, scores_of: Any, labels: Tensor, *, rate: float) -> None:
    """`scores_of(rows)` gives the model's output for those rows."""
    optimiser = torch.optim.Adam(head.parameters(), lr=rate)
    for rows in torch.randperm(len(labels)).split(BATCH_ROWS):
        optimiser.zero_grad()
        nn.functional.cross_entropy(scores_of(rows), labels[rows]).backward()
        optimiser.step()


def client(address: str, model_folder: str, data: str, rate: str, seed: str) -> dict[str, Any]:
    import flwr

    torch.set_num_threads(1)
    torch.manual_seed(int(seed))
    model, paths = load_model(model_folder).train(), photos_in(data)
    labels, views = labels_of(paths, model), [value.numpy() for value in model.classifier.state_dict().values()]

    def scores_of(rows: Tensor) -> Tensor:
        return model(read_photos([paths[row] for row in rows])).logits

    class Client(flwr.client.NumPyClient):
        def fit(self, parameters: list[Any], config: dict[str, Any]) -> tuple[list[Any], int, dict[str, Any]]:
            for view, received in zip(views, parameters, strict=True):
                view[...] = received
            train_epoch(model.classifier, scores_of, labels, rate=float(rate))
            return views, len(paths), {}

    flwr.client.start_client(server_address=address, client=Client().to_client(), insecure=True)
    return {"peak_rss_bytes": 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])}


def server(address: str, start: str, devices: str, per_round: str, rounds: str, target: str) -> dict[str, Any]:
    """`start` holds the head's first `weight` and `bias`, and the test photos' `features` and `labels`."""
    import flwr

    given, done = dict(np.load(start)), []

    class Scored(flwr.server.strategy.FedAvg):
        def configure_fit(self, *arguments: Any, **keywords: Any) -> Any:
            if done and done[-1]["accuracy"] >= float(target):
                return []
            return super().configure_fit(*arguments, **keywords)

        def aggregate_fit(self, server_round: int, results: list[Any], failures: list[Any]) -> Any:
            if len(results) != int(per_round):
                raise RuntimeError(f"round {server_round} failed: {failures}")
            mixed, metrics = super().aggregate_fit(server_round, results, failures)
            weight, bias = flwr.common.parameters_to_ndarrays(mixed)
            right = (given["features"] @ weight.T + bias).argmax(axis=1) == given["labels"]
            sent = sum(len(tensor) for _, result in results for tensor in result.parameters.tensors)
            done.append({"end_s": time.time(), "accuracy": float(right.mean()), "bytes_each_way": sent})
            return mixed, metrics

    strategy = Scored(
        fraction_fit=int(per_round) / int(devices),
        fraction_evaluate=0,
        min_fit_clients=int(per_round),
        min_available_clients=int(devices),
        initial_parameters=flwr.common.ndarrays_to_parameters([given["weight"], given["bias"]]),
    )
    flwr.server.start_server(server_address=address, config=flwr.server.ServerConfig(int(rounds)), strategy=strategy)
    return {"rounds": done}


if __name__ == "__main__":
    print(json.dumps({"client": client, "server": server}[sys.argv[1]](*sys.argv[2:])))
