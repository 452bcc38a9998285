"""Fine-tunes pretrained models in the simulator, on 8 devices whose labels are dealt by Dirichlet(0.5).

It needs trashnet/trashnet.zip (train/CLASS/*.jpg and test/CLASS/*.jpg) and banking77/{train,test}.csv, in the folder
that --data-folder or EDGEMAPO_DATA names. It prints each task's test accuracy by round, and its traffic.
"""

import argparse
import csv
import json
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from torch import manual_seed, nn

import edgemapo
from benchmarks.pretrained import models
from benchmarks.shared.datasets import data_file
from edgemapo.aggregator.reporting.costs import fedavg_bytes
from edgemapo.edge_client.commands import as_command

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def trashnet(source: Path | None, folder: Path, *, validation: bool) -> Path:
    """For validation the test photos are left out, so a share of the others is held out by name."""
    with zipfile.ZipFile(data_file(source, "trashnet/trashnet.zip")) as archive:
        archive.extractall(folder / "photos")
    return folder / "photos" / ("train" if validation else "")


def banking77(source: Path | None, folder: Path, *, validation: bool) -> Path:
    with (path := folder / "questions.csv").open("w", newline="") as out:
        csv.writer(out).writerow(["text", "category", "is_test"])
        for part in ("train",) if validation else ("train", "test"):
            with data_file(source, f"banking77/{part}.csv").open(newline="") as file:
                for number, line in enumerate(csv.DictReader(file)):
                    is_test = number % 5 == 0 if validation else part == "test"
                    csv.writer(out).writerow([line["text"], line["category"], int(is_test)])
    return path


@dataclass(frozen=True)
class Task:
    model: Callable[[], nn.Module]
    data: Callable[..., Path]
    settings: dict[str, Any]
    exporting: dict[str, Any] = field(default_factory=dict)


_BRIEF = {"rounds": 3, "evaluate_every": 1}
_LONG = {"rounds": 60, "per_round": 4, "evaluate_every": 15}
_AT_96 = _IMAGENET | {"image_size": 96}
TASKS = {
    "dinov2": Task(models.dinov2, trashnet, _BRIEF, _IMAGENET | {"image_size": 112}),
    "minilm": Task(models.MeanPooled, banking77, _BRIEF),
    "stock-minilm": Task(models.stock_minilm, banking77, _BRIEF),
    "minilm-two-layers": Task(partial(models.MeanPooled, 2), banking77, _LONG),
    "resnet18-one-round": Task(models.resnet18, trashnet, {"rounds": 1}, _AT_96),
    "resnet18": Task(models.resnet18, trashnet, _LONG, _AT_96),
    # The control is fine-tuning as usual: a random head, and BatchNorm that follows the data.
    "resnet18-fedavg": Task(
        models.resnet18, trashnet, _LONG | {"preset": "fedavg", "rate": 0.1}, _AT_96 | {"solve_head": False}
    ),
}


def measure(task: Task, options: argparse.Namespace) -> str:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data = task.data(options.data_folder, folder, validation=options.validation)
        manual_seed(0)
        bundle = edgemapo.export_model(task.model(), folder / "bundle", data=data, sweep=[], **task.exporting)
        settings = task.settings | options.settings
        result = edgemapo.simulate(
            bundle.path, data, folder / "run", devices=8, split="dirichlet", concentration=0.5, **settings
        )
        bundle_bytes, devices = bundle.path.stat().st_size, result["devices"].values()
    moved_bytes = sum(device["bytes_up"] + device["bytes_down"] - bundle_bytes for device in devices)
    dense_bytes = 2 * fedavg_bytes(bundle.manifest) * sum(device["updates"] for device in devices)
    scores = ", ".join(f"{each['accuracy']:.1%} at {each['round']}" for each in result["history"])
    return (
        f"{scores}; {moved_bytes / 1e6:.1f} MB, {moved_bytes / dense_bytes:.2%} of FedAvg's; "
        f"a bundle of {bundle_bytes / 1e6:.0f} MB; events {result['events']}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--validation", action="store_true", help="score on a share of the training rows, for tuning")
    parser.add_argument("--settings", type=json.loads, default={}, metavar="JSON", help='such as {"seed": 1}')
    parser.add_argument("--data-folder", type=Path)
    options = parser.parse_args()
    for name in options.tasks:
        print(f"{name}: {measure(TASKS[name], options)}", flush=True)


if __name__ == "__main__":
    with as_command():
        main()
