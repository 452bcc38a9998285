"""What turns waveforms into the input of a model of sound. It is traced with the module, so it lies in every graph."""

import numpy as np
import torch
from torch import Tensor

from ..core.rows import Sound

WINDOW_S, HOP_S = 0.025, 0.010
_FLOOR = 1e-5  # of a band's power: about a quiet microphone's noise, so that digital silence does not stand out


def _mel(hz: np.ndarray | float) -> np.ndarray:
    return 2595 * np.log10(1 + hz / 700)


def _bands(rate_hz: int, window: int, mels: int) -> np.ndarray:
    """(mels, bins): triangles on the mel scale. Each is at least as wide as a bin, so that none is empty."""
    corners = 700 * (10 ** (np.linspace(0, _mel(rate_hz / 2), mels + 2) / 2595) - 1) * window / rate_hz
    offsets, widths = np.arange(window // 2 + 1) - corners[1:-1, None], np.maximum(np.diff(corners), 1)[:, None]
    return np.maximum(0, 1 - np.where(offsets < 0, -offsets / widths[:-1], offsets / widths[1:])).astype(np.float32)


class FrontEnd:
    """Waveforms (n, samples) in the form that `sound` states."""

    def __init__(self, sound: Sound) -> None:
        self._sound = sound
        self._window, self._hop = round(WINDOW_S * sound.rate_hz), round(HOP_S * sound.rate_hz)
        self._hann = torch.from_numpy(np.hanning(self._window + 1)[:-1].astype(np.float32))
        self._bands = torch.from_numpy(_bands(sound.rate_hz, self._window, sound.mels))

    def __call__(self, waves: Tensor) -> Tensor:
        sound, x = self._sound, waves
        if sound.mels:
            x = (self.log_mel(waves) - sound.mean) / sound.std
            x = x.transpose(1, 2) if sound.time_first else x
        return x[:, None].expand(-1, sound.channels, *x.shape[1:]) if sound.channels else x

    def log_mel(self, waves: Tensor) -> Tensor:
        """(n, mels, frames)."""
        spectra = torch.stft(waves, self._window, self._hop, window=self._hann, center=False, return_complex=True)
        return (self._bands @ torch.view_as_real(spectra).square().sum(dim=-1) + _FLOOR).log()
