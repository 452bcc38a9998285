"""What turns waveforms into the input of a model of sound. It is traced with the module, so it lies in every graph."""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv1d

from ..core.rows import Sound

WINDOW_S, HOP_S = 0.025, 0.010
_FLOOR = 1e-5  # of a band's power: about a quiet microphone's noise, so that digital silence does not stand out


def _mel(hz: np.ndarray | float) -> np.ndarray:
    return 2595 * np.log10(1 + hz / 700)


@cache
def _filters(rate_hz: int, mels: int) -> tuple[np.ndarray, np.ndarray]:
    """The DFT under a Hann window (2 * bins, 1, window), as cosines then sines, and the bands (mels, bins).

    Each band is a triangle on the mel scale, and is at least as wide as a bin, so that none is empty.
    """
    window = round(WINDOW_S * rate_hz)
    times, bins = np.arange(window), np.arange(window // 2 + 1)
    angles = 2 * np.pi * (np.outer(bins, times) % window) / window
    dft = np.concatenate([np.cos(angles), np.sin(angles)]) * np.sin(np.pi * times / window) ** 2
    corners = 700 * (10 ** (np.linspace(0, _mel(rate_hz / 2), mels + 2) / 2595) - 1) * window / rate_hz
    offsets, widths = bins - corners[1:-1, None], np.maximum(np.diff(corners), 1)[:, None]
    bands = np.maximum(0, 1 - np.where(offsets < 0, -offsets / widths[:-1], offsets / widths[1:]))
    return dft[:, None].astype(np.float32), bands.astype(np.float32)


class FrontEnd:
    """Waveforms (n, samples) in the form that `sound` states."""

    def __init__(self, sound: Sound) -> None:
        self._sound = sound
        self._filters = [torch.from_numpy(each) for each in _filters(sound.rate_hz, sound.mels)] if sound.mels else []

    def __call__(self, waves: Tensor) -> Tensor:
        sound, x = self._sound, waves
        if sound.mels:
            x = (self.log_mel(waves) - sound.mean) / sound.std
            x = x.transpose(1, 2) if sound.time_first else x
        return x[:, None].expand(-1, sound.channels, *x.shape[1:]) if sound.channels else x

    def log_mel(self, waves: Tensor) -> Tensor:
        """(n, mels, frames)."""
        dft, bands = self._filters
        squares = conv1d(waves[:, None], dft, stride=round(HOP_S * self._sound.rate_hz)).square()
        bins = bands.shape[1]
        return (bands @ (squares[:, :bins] + squares[:, bins:]) + _FLOOR).log()
