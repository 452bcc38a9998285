"""Keeps export's own memory small. A batch's activations can take gigabytes, and each step would add its own."""

import ctypes
import math
import mmap
import sys
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

LARGE_BYTES = 1 << 19
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def blank(shape: Sequence[int], dtype: torch.dtype, strides: Sequence[int] = ()) -> Tensor:
    """Zeros. A large tensor's come straight from the system, and take no memory or time until they are written to."""
    if (size := math.prod(shape) * dtype.itemsize) < LARGE_BYTES:
        return torch.zeros(shape, dtype=dtype)
    with _disable_current_modes():
        storage = torch.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), dtype=dtype).untyped_storage()
        return torch.empty(0, dtype=dtype).set_(storage, 0, shape, strides)


def trim_heap() -> None:
    """Give freed memory back. glibc keeps a freed tensor's if a graph's small objects lie around it."""
    if _malloc_trim:
        _malloc_trim(0)
