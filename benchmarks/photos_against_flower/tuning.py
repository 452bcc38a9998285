"""Finds Flower's best settings, by simulating its FedAvg on the trunk's features. It never sees a test photo."""

import copy
import itertools
import statistics
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from benchmarks.photos_against_flower.case import DEVICES, TARGET
from benchmarks.photos_against_flower.peer import BATCH_ROWS, labels_of, photos_in, read_photos, train_epoch

_RATES = (0.0003, 0.001, 0.002, 0.003, 0.005, 0.01, 0.03)  # Flower's example has 0.01
_PER_ROUND = (DEVICES // 2, DEVICES)  # and samples half of its devices
_SEEDS, _MOST_UPDATES, _VALIDATE_ONE_IN = 3, 10 * DEVICES, 5


class Features(NamedTuple):
    x: Tensor
    labels: Tensor

    def only(self, rows: Tensor) -> Features:
        return Features(self.x[rows], self.labels[rows])


class Tuned(NamedTuple):
    rate: float
    per_round: int


def features_of(model: Any, folder: Path) -> Features:
    """What the model's head is given for each photo in `folder`."""
    paths, found = photos_in(folder), list[Tensor]()
    with torch.no_grad(), model.classifier.register_forward_pre_hook(lambda _, given: found.append(given[0])):
        for batch in itertools.batched(paths, BATCH_ROWS, strict=False):
            model(read_photos(list(batch)))
    return Features(torch.cat(found), labels_of(paths, model))


def tune(head: nn.Module, devices: list[Features]) -> Tuned:
    """The settings that reach the target on validation rows in the fewest updates or, failing that, come closest."""
    held_out = [torch.arange(1, len(device.labels) + 1) % _VALIDATE_ONE_IN == 0 for device in devices]
    training = [device.only(~rows) for device, rows in zip(devices, held_out, strict=True)]
    validation = Features(*map(torch.cat, zip(*devices, strict=True))).only(torch.cat(held_out))

    def cost(tuned: Tuned) -> tuple[float, float]:
        trials = [_simulate(head, training, validation, tuned, seed=seed) for seed in range(_SEEDS)]
        updates, accuracies = zip(*trials, strict=True)
        return statistics.mean(updates), -statistics.mean(accuracies)

    return min(itertools.starmap(Tuned, itertools.product(_RATES, _PER_ROUND)), key=cost)


def _simulate(
    head: nn.Module, devices: list[Features], validation: Features, tuned: Tuned, *, seed: int
) -> tuple[int, float]:
    """How many updates were made, and the best accuracy."""
    torch.manual_seed(seed)
    head, updates, best = copy.deepcopy(head), 0, 0.0
    while best < TARGET and updates < _MOST_UPDATES:
        cohort = [devices[index] for index in torch.randperm(len(devices))[: tuned.per_round]]
        total = sum(len(device.labels) * _trained(head, device, tuned.rate) for device in cohort)
        nn.utils.vector_to_parameters(total / sum(len(device.labels) for device in cohort), head.parameters())
        updates += len(cohort)
        best = max(best, float((head(validation.x).argmax(dim=1) == validation.labels).float().mean()))
    return updates, best


def _trained(head: nn.Module, device: Features, rate: float) -> Tensor:
    """The weights of a copy of `head` after one device's epoch, end to end."""
    local = copy.deepcopy(head)
    train_epoch(local, lambda rows: local(device.x[rows]), device.labels, rate=rate)
    return nn.utils.parameters_to_vector(local.parameters()).detach()
