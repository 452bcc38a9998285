"""A model whose trunk is frozen, and just large enough to be kept apart."""

import torch
from torch import nn


def frozen_model(classes=3, seed=0):
    torch.manual_seed(seed)
    trunk = nn.Sequential(
        nn.Linear(12, 512), nn.BatchNorm1d(512), nn.ReLU(), nn.Dropout(0.5), nn.Linear(512, 256), nn.Linear(256, 24)
    )
    return nn.Sequential(trunk.requires_grad_(False), nn.Dropout(0.1), nn.Linear(24, classes))
