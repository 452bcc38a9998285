"""One WAV file as a mono waveform of a given rate and length. Python's own reader takes no floats."""

import math
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from ....core.notices import notice
from ....core.rows import MAX_CLIP_SAMPLES, MAX_RATE_HZ
from ..table import Array, UnreadableError
from .folder import Medium

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_WIDTHS = {_PCM: (1, 2, 3, 4), _FLOAT: (4, 8)}  # bytes in a sample
_FORMAT = struct.Struct("<HHI4xH")  # the coding, the channels, the rate and the bytes in a frame
_MOST_CHUNKS, _PIECE_BYTES = 1000, 1 << 20
_PASSED_SHARE = 0.9  # of the band below half of the lower rate. Above it, the low-pass falls to nothing
_MARGIN_SAMPLES = 128  # at the lower rate. The low-pass rings for less


class Header(NamedTuple):
    """A frame has a sample of each channel, and the first lies at byte `offset`."""

    coding: int
    channels: int
    rate_hz: int
    frame_bytes: int
    frames: int
    offset: int


@contextmanager
def _opened(path: str | Path) -> Iterator[IO[bytes]]:
    try:
        with open(path, "rb") as file:
            yield file
    except (OSError, ValueError, struct.error) as error:
        raise UnreadableError(
            f"Cannot read the sound {path}: {error}. Save it as a PCM WAV file, or remove it.",
            notice=notice("sounds damaged", files=1),
        ) from None


def _header(file: IO[bytes]) -> Header:
    opening, form = file.read(12), b""
    if opening[:4] not in (b"RIFF", b"RF64") or opening[8:] != b"WAVE":
        raise ValueError("it is not a WAV file")
    for _ in range(_MOST_CHUNKS):
        if len(chunk := file.read(8)) < 8:
            break
        size, start = int.from_bytes(chunk[4:], "little"), file.tell()
        if chunk[:4] == b"fmt ":
            form = file.read(min(size, 40))
        elif chunk[:4] == b"data" and form:
            coding, channels, rate_hz, frame_bytes = _FORMAT.unpack_from(form)
            coding = int.from_bytes(form[24:26], "little") if coding == _EXTENSIBLE else coding
            if not channels or frame_bytes / channels not in _WIDTHS.get(coding, ()):
                raise ValueError("it is compressed, or its header is damaged")
            if not 1000 <= rate_hz <= MAX_RATE_HZ:
                raise ValueError(f"its rate of {rate_hz:,} Hz is not from 1,000 to {MAX_RATE_HZ:,}")
            # A recorder that was stopped, or that wrote to a pipe, leaves a size of 0 or one that is too large.
            rest = file.seek(0, os.SEEK_END) - start
            if frames := min(size or rest, rest) // frame_bytes:
                return Header(coding, channels, rate_hz, frame_bytes, frames, offset=start)
            break
        file.seek(start + size + size % 2)
    raise ValueError("it holds no sound")


def read_header(path: str | Path) -> Header:
    with _opened(path) as file:
        return _header(file)


def _looks_whole(path: str) -> bool:
    try:
        return bool(read_header(path))
    except UnreadableError:
        return False


def _mono(raw: bytes, header: Header) -> Array:
    """Whole frames as the mean of their channels, from -1 to 1."""
    width = header.frame_bytes // header.channels
    if header.coding == _FLOAT:
        samples = np.frombuffer(raw, f"<f{width}")
    elif width == 1:
        samples = np.frombuffer(raw, np.uint8) / 128 - 1
    else:
        wide = np.zeros((len(raw) // width, 4), np.uint8)
        wide[:, 4 - width :] = np.frombuffer(raw, np.uint8).reshape(-1, width)
        samples = wide.view("<i4") / 2**31
    if not (abs(samples) < 2**32).all():
        raise ValueError("it holds NaN or infinity")
    return samples.reshape(-1, header.channels).mean(axis=1, dtype=np.float32)


def _frames(file: IO[bytes], header: Header, first: int, count: int) -> Array:
    """(count,) from frame `first` on, with silence before and after the recording."""
    wave, step = np.zeros(count, np.float32), max(1, _PIECE_BYTES // header.frame_bytes)
    end = min(header.frames, first + count)
    for start in range(max(0, first), end, step):
        file.seek(header.offset + start * header.frame_bytes)
        piece = _mono(file.read(min(step, end - start) * header.frame_bytes), header)
        wave[start - first : start - first + len(piece)] = piece
    return wave


def resampled(wave: Array, from_hz: int, to_hz: int) -> Array:
    """Through the spectrum, less what the lower rate cannot hold. Each end of `wave` rings into the other."""
    divisor = math.gcd(from_hz, to_hz)
    periods = 1 << (math.ceil(len(wave) * divisor / from_hz) - 1).bit_length()
    before, after = periods * from_hz // divisor, periods * to_hz // divisor
    spectrum = np.fft.rfft(wave, before)[: min(before, after) // 2 + 1]
    falling = np.clip((np.linspace(0, 1, len(spectrum)) - _PASSED_SHARE) / (1 - _PASSED_SHARE), 0, 1)
    return np.fft.irfft(spectrum * np.cos(falling * np.pi / 2) ** 2, after) * (after / before)


def read_sound(path: str | Path, shape: tuple[int, ...] | None = None, *, rate_hz: int | None = None) -> Array:
    """The middle of a recording as float32 (samples,), with silence around a short one. By default, all of it."""
    with _opened(path) as file:
        header = _header(file)
        samples, rate_hz = shape[0] if shape else min(header.frames, MAX_CLIP_SAMPLES), rate_hz or header.rate_hz
        if rate_hz == header.rate_hz:
            return _frames(file, header, (header.frames - samples) // 2, samples)
        ratio = header.rate_hz / rate_hz
        margin = math.ceil(_MARGIN_SAMPLES / min(ratio, 1))
        count = math.ceil((samples + 2 * margin) * ratio)
        wave = resampled(_frames(file, header, (header.frames - count) // 2, count), header.rate_hz, rate_hz)
    return wave[margin : margin + samples].astype(np.float32)


def sounds(rate_hz: int | None = None) -> Medium:
    return Medium(
        noun="sound",
        dtype=np.dtype(np.float32),
        read=partial(read_sound, rate_hz=rate_hz),
        looks_whole=_looks_whole,
        damage=lambda count: notice("sounds damaged", files=count),
        setting=rate_hz,
    )
