"""Public data sets as `Table`s. As a command, it writes one as an .npz file for `simulate`.

Fashion-MNIST comes from Debian's `dataset-fashion-mnist`. The others may not be redistributed, so they are read
from the folder that --data-folder or EDGEMAPO_DATA names:

    cifar10_jpeg/cifar10_jpeg.npz   jpeg (all files' bytes, end to end), offsets (n + 1), y, is_test, classes
    sensor_csv/air_quality.csv      UCI's Air Quality, as published
    shakespeare/roles.json.gz       {role: {"text": ...}}, split by speaking role as in LEAF
    uci_har/uci_har_raw.npz         signal (samples, 6), scale (6), classes, and for each window of 128 samples
                                    its start, y and subject; segments (subject, class, first sample, end)
"""

import argparse
import csv
import gzip
import io
import json
import os
from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from edgemapo.core.errors import UserError
from edgemapo.edge_client.commands import as_command
from edgemapo.edge_client.data import Table
from edgemapo.edge_client.data.table import Array
from edgemapo.models import text

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
_HELD_OUT_SHARE = 0.2
_HAR_WINDOW = 128


def data_file(folder: Path | None, name: str) -> Path:
    root = folder or os.environ.get("EDGEMAPO_DATA")
    if not root or not Path(root, name).is_file():
        raise UserError(
            f"Cannot find {name}. Name the folder that holds it with --data-folder or EDGEMAPO_DATA; "
            "benchmarks/shared/datasets.py describes the file."
        )
    return Path(root, name)


def fashion_mnist(folder: Path | None = None) -> Table:
    """70,000 images (1, 28, 28) of bytes, with the official split."""
    if not FASHION_MNIST.is_dir():
        raise UserError("Fashion-MNIST is not installed. Run: sudo apt install dataset-fashion-mnist")

    def read(kind: str, header_bytes: int) -> Array:
        files = (FASHION_MNIST / f"{split}-{kind}-ubyte.gz" for split in ("train", "t10k"))
        return np.concatenate([np.frombuffer(gzip.decompress(f.read_bytes())[header_bytes:], np.uint8) for f in files])

    y = read("labels-idx1", 8).astype(np.int64)
    return Table(read("images-idx3", 16).reshape(-1, 1, 28, 28), y, np.arange(len(y)) >= 60_000, source="Fashion-MNIST")


def cifar10(folder: Path | None = None, *, side: int = 32, rows: int | None = None) -> Table:
    """Images (3, side, side) of bytes in a fixed shuffle, with the official split. `rows` keeps only so many."""
    with np.load(data_file(folder, "cifar10_jpeg/cifar10_jpeg.npz")) as file:
        jpeg, offsets, labels, is_test = file["jpeg"], file["offsets"], file["classes"][file["y"]], file["is_test"]
    chosen = np.random.default_rng(0).permutation(len(labels))[:rows]
    x = np.empty((len(chosen), 3, side, side), np.uint8)
    for row, index in zip(x, chosen, strict=True):
        image = Image.open(io.BytesIO(jpeg[offsets[index] : offsets[index + 1]])).convert("RGB")
        row[...] = np.asarray(image.resize((side, side), Image.Resampling.BILINEAR)).transpose(2, 0, 1)
    return Table(x, labels[chosen], is_test[chosen], source="CIFAR-10")


def shakespeare(
    folder: Path | None = None, *, every_position: bool = False, roles: int = 100, stride: int = 20
) -> Table:
    """The longest `roles` as devices, with the end of each role's text held out. No window crosses that line.

    y is the character after each window or, with `every_position`, after each of its characters.
    """
    spoken = json.loads(gzip.decompress(data_file(folder, "shakespeare/roles.json.gz").read_bytes()))
    windows, is_test, device = [], [], []
    for number, role in enumerate(sorted(spoken.values(), key=lambda role: -len(role["text"]))[:roles]):
        codes = text.encode(role["text"])
        for held_out, part in enumerate(np.split(codes, [round(len(codes) * (1 - _HELD_OUT_SHARE))])):
            if len(part) > text.CONTEXT:
                windows.append(found := sliding_window_view(part, text.CONTEXT + 1)[::stride])
                is_test += [bool(held_out)] * len(found)
                device += [f"role-{number:04}"] * len(found)
    joined = np.concatenate(windows, dtype=np.int16)
    y = np.array(text.VOCABULARY)[joined[:, 1:] if every_position else joined[:, -1]]
    return Table(joined[:, :-1], y, np.array(is_test), np.array(device), "Shakespeare")


def uci_har(folder: Path | None = None) -> Table:
    """Windows (6, 128) in g and rad/s, with each subject as a device.

    Windows overlap, and the official split leaves each subject wholly on one side. So instead each subject's last
    segment of each activity is held out, if there is another to train on.
    """
    with np.load(data_file(folder, "uci_har/uci_har_raw.npz")) as file:
        start, subject, y, segments = file["start"], file["subject"], file["y"], file["segments"]
        x = file["signal"][start[:, None] + np.arange(_HAR_WINDOW)] * file["scale"].astype(np.float32)
        labels = file["classes"][y]
    firsts = np.sort(segments[:, 2])
    segment, is_test = np.searchsorted(firsts, start, "right"), np.zeros(len(start), bool)
    for who, activity in set(zip(subject, y, strict=True)):
        own = segment[(subject == who) & (y == activity)]
        is_test |= (segment == own.max()) & (own.min() < own.max())
    device = np.array([f"subject-{number:02}" for number in subject])
    return Table(np.ascontiguousarray(x.transpose(0, 2, 1)), labels, is_test, device, "UCI HAR")


def air_quality(folder: Path | None = None) -> Table:
    """Hourly responses of five gas sensors, with temperature and humidity, and the true NO2 to predict.

    Each month is a device, and its last fifth is held out. Hours with a missing value (-200) are left out.
    """
    with data_file(folder, "sensor_csv/air_quality.csv").open(newline="") as file:
        hours = [line for line in csv.DictReader(file, delimiter=";") if line["Date"]]
    names = [name for name in hours[0] if name.startswith("PT08")] + ["T", "RH", "AH", "NO2(GT)"]
    values = np.array([[float(hour[name].replace(",", ".")) for name in names] for hour in hours], np.float32)
    whole = (values != -200).all(axis=1)
    values, months = values[whole], np.array([hour["Date"][6:] + "-" + hour["Date"][3:5] for hour in hours])[whole]
    is_test = np.zeros(len(values), bool)
    for rows in (np.flatnonzero(months == month) for month in set(months)):
        is_test[rows[round(len(rows) * (1 - _HELD_OUT_SHARE)) :]] = True
    return Table(values[:, :-1], values[:, -1], is_test, months, "Air Quality")


DATA_SETS = {
    "air-quality": air_quality,
    "fashion-mnist": fashion_mnist,
    "cifar10": cifar10,
    "cifar10-64": partial(cifar10, side=64, rows=12_000),
    "shakespeare": shakespeare,
    "shakespeare-sequences": partial(shakespeare, every_position=True, stride=text.CONTEXT),
    "uci-har": uci_har,
}
FOR_TASK = dict.fromkeys(("cnn-11k", "mlp-200k", "cnn-1.7m", "mlp-27m"), "fashion-mnist") | {
    "cifar-cnn": "cifar10",
    "resnet18": "cifar10-64",
    "shakespeare-lstm": "shakespeare",
    "transformer": "shakespeare-sequences",
}


def save(table: Table, path: Path, rows: Array | slice = slice(None)) -> None:
    columns = {name: getattr(table, name) for name in ("x", "y", "is_test", "device")}
    np.savez(path, **{name: column[rows] for name, column in columns.items() if column is not None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=DATA_SETS)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.npz")
    parser.add_argument("--data-folder", type=Path)
    options = parser.parse_args()
    with as_command():
        save(DATA_SETS[options.name](options.data_folder), options.out)


if __name__ == "__main__":
    main()
