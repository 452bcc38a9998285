"""A task small enough to train in milliseconds."""

import numpy as np
import torch
from torch import nn

from edgemapo.edge_client.data import Table

NAMES = ("ann", "bo", "cy", "di")


def tiny_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(12, 40), nn.ReLU(), nn.Linear(40, 3))


def blobs(rows=600):
    """Three clouds of points, owned unevenly by four devices."""
    random = np.random.default_rng(0)
    y = random.integers(3, size=rows)
    x = random.normal(size=(3, 12))[y] + random.normal(size=(rows, 12))
    owners = random.choice(NAMES, rows, p=[0.4, 0.3, 0.2, 0.1])
    return Table(x.astype(np.float32), y, np.arange(rows) % 4 == 0, owners)
