"""What both sides are given: one pretrained model with a new head, and the same folder of photos for each device."""

import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForImageClassification

from benchmarks.photos_against_flower.peer import photos_in
from edgemapo.simulation.splits import _by_dirichlet

DEVICES, TARGET = 8, 0.85
_CONCENTRATION = 0.5


@dataclass(frozen=True)
class Case:
    """`model` is a Hugging Face folder. `train` holds all that the `devices` do, and `test` what none of them sees."""

    folder: Path
    model: Path
    train: Path
    test: Path
    devices: dict[str, Path]


def prepare(archive: Path, folder: Path, *, photos: int | None) -> Case:
    """With `photos`, only so many are kept for training, and so many for testing."""
    devices = {f"device-{index}": folder / "photos" / f"device-{index}" for index in range(DEVICES)}
    case = Case(folder, model=folder / "model", train=folder / "train", test=folder / "test", devices=devices)
    random = np.random.default_rng(0)
    with zipfile.ZipFile(archive) as file:
        for split in ("train", "test"):
            names = sorted(name for name in file.namelist() if name.startswith(f"{split}/") and name.endswith(".jpg"))
            file.extractall(folder, random.permutation(names)[:photos].tolist())
    paths = photos_in(case.train)
    classes, labels = np.unique([path.parent.name for path in paths], return_inverse=True)
    for path, holder in zip(paths, _by_dirichlet(labels, DEVICES, _CONCENTRATION, random), strict=True):
        (target := devices[f"device-{holder}"] / "train" / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target)
    # With no test folder, an edgemapo client would hold a fifth out, and the sides would learn from different photos.
    for data in devices.values():
        path = photos_in(data)[0]
        (target := data / "test" / path.parent.name).mkdir(parents=True)
        shutil.copy(path, target / "copy.jpg")
    torch.manual_seed(0)
    names = dict(enumerate(classes.tolist()))
    AutoModelForImageClassification.from_pretrained("facebook/dinov2-small", id2label=names).save_pretrained(case.model)
    return case
