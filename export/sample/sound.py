"""Learns from a sample of sounds, and from the module, how devices are to read them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from ...core.errors import UserError
from ...core.rows import MAX_CLIP_SAMPLES, MAX_MELS, MAX_SOUND_RATE_HZ, Rows, Sound
from ...edge_client.data.media.sounds import read_header
from ...edge_client.data.table import Dataset, UnreadableError, pieces
from ..calling import parameters
from ..log_mel import WINDOW_S, FrontEnd
from .options import DataOptions

_USUAL_RATE_HZ, _LONGEST_BY_DEFAULT_S, _PERCENTILE = 16_000, 10.0, 90
_USUAL_MELS = (64, 40, 80, 128, 32)
_MEASURED_FILES, _MEASURED_SAMPLES = 2000, 1 << 23


def sound_forms(module: nn.Module, files: Sequence[str], reading: DataOptions) -> Iterator[Rows]:
    """The forms to offer the module, likeliest first. Some of `files` are known to be whole."""
    rate_hz, samples = _rate_and_length(module, files, reading)
    waveforms = [Sound(rate_hz, channels=channels) for channels in (0, 1)]
    spectra = [
        Sound(rate_hz, mels=mels, channels=channels, time_first=time_first)
        for mels in ([reading.mels] if reading.mels else _USUAL_MELS)
        for channels, time_first in ((1, False), (0, False), (0, True), (3, False))
    ]
    has_front_end = any("Spectrogram" in type(layer).__name__ for layer in module.modules())
    if reading.mels is not None:
        sounds = spectra if reading.mels else waveforms
    else:
        sounds = waveforms + spectra if has_front_end or "input_values" in parameters(module) else spectra + waveforms
    return (Rows((samples,), divided="none", sound=sound) for sound in sounds)


def _rate_and_length(module: nn.Module, files: Sequence[str], reading: DataOptions) -> tuple[int, int]:
    """A module with a front end of its own knows its rate. Above 16 kHz, most sounds gain little for the cost."""
    headers = []
    for file in files[:: 1 + len(files) // _MEASURED_FILES]:
        with suppress(UnreadableError):
            headers.append(read_header(file))
    if not headers:
        raise UserError(f"Too few of the sounds beside {files[0]} can be read. Save them as PCM WAV files.")
    own = (rate for layer in module.modules() if isinstance(rate := getattr(layer, "sample_rate", None), int))
    commonest = Counter(header.rate_hz for header in headers).most_common(1)[0][0]
    rate_hz = reading.sample_rate_hz or next(own, min(commonest, _USUAL_RATE_HZ))
    usual_s = float(np.percentile([header.frames / header.rate_hz for header in headers], _PERCENTILE))
    samples = round(rate_hz * (reading.clip_s or min(usual_s, _LONGEST_BY_DEFAULT_S)))
    if not 1000 <= rate_hz <= MAX_SOUND_RATE_HZ:
        raise UserError(f"The rate is {rate_hz:,} Hz. Give --sample-rate-hz, from 1,000 to {MAX_SOUND_RATE_HZ:,}.")
    if not WINDOW_S * rate_hz <= samples <= MAX_CLIP_SAMPLES:
        longest_s = MAX_CLIP_SAMPLES // rate_hz
        raise UserError(f"A clip would last {samples / rate_hz:.3g} s. Give --clip-s, from {WINDOW_S} to {longest_s}.")
    if not 0 <= (reading.mels or 0) <= MAX_MELS:
        raise UserError(f"--mels is {reading.mels}. Give 1 to {MAX_MELS} bands, or 0 for the plain waveform.")
    return rate_hz, samples


def standardised(sound: Sound, data: Dataset) -> Sound:
    """`sound` with the mean and deviation of the log-mel values of training rows from all over the sample."""
    if not sound.mels:
        return sound
    chosen = data.train[:: 1 + len(data.train) * data.x.shape[1] // _MEASURED_SAMPLES]
    front_end = FrontEnd(sound)
    values = torch.cat([front_end.log_mel(torch.from_numpy(waves)) for _, waves in pieces(data.x, chosen)])
    if not (std := float(values.std(correction=0))) > 1e-3:
        raise UserError("The sample's sounds are all silent. Check the recordings, and give ones that hold sound.")
    return replace(sound, mean=float(values.mean()), std=std)
