"""The reference models: four for 28x28 images, one for CIFAR-10, and one for wrist motion."""

from itertools import pairwise

from torch import nn


def he_initialised(model: nn.Module) -> nn.Module:
    """MAPO moves few directions a round, and is slow to leave the small weights of PyTorch's default."""
    for layer in model.modules():
        if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return model


def _dense(*widths: int) -> list[nn.Module]:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return [nn.Flatten(), *layers[:-1]]


def _convolutions(*channels: int) -> list[nn.Module]:
    stages = [(nn.Conv2d(*pair, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)) for pair in pairwise(channels)]
    return [layer for stage in stages for layer in stage]


def cnn_11k() -> nn.Module:
    return he_initialised(nn.Sequential(*_convolutions(1, 8, 16), *_dense(16 * 7 * 7, 10)))


def mlp_200k() -> nn.Module:
    return he_initialised(nn.Sequential(*_dense(784, 200, 200, 10)))


def cnn_1_7m() -> nn.Module:
    return he_initialised(nn.Sequential(*_convolutions(1, 32, 64), *_dense(64 * 7 * 7, 512, 10)))


def mlp_27m() -> nn.Module:
    return he_initialised(nn.Sequential(*_dense(784, *[2048] * 7, 10)))


def cifar_cnn() -> nn.Module:
    """For 32x32 RGB images."""
    return he_initialised(nn.Sequential(*_convolutions(3, 32, 64, 64), *_dense(64 * 4 * 4, 128, 10)))


def motion(classes: int = 7) -> nn.Module:
    """For 128 samples of six channels: acceleration and rotation."""
    return he_initialised(
        nn.Sequential(
            nn.Conv1d(6, 32, 7, stride=2, padding=3),
            nn.ReLU(),
            nn.Conv1d(32, 64, 5, stride=2, padding=2),
            nn.ReLU(),
            nn.Conv1d(64, 128, 5, stride=2, padding=2),
            nn.ReLU(),
            nn.AdaptiveAvgPool1d(1),
            nn.Flatten(),
            nn.Linear(128, classes),
        )
    )
