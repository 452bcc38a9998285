"""Running a graph on ExecuTorch."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

# `portable_lib` offers the same functions, but imports PyTorch wherever that is installed.
from executorch.extension.pybindings import _C

from .data import Array

_runtime: Any = _C
# A program's tensors have fixed places, and all programs share one pool of threads and XNNPACK's workspace.
_turn = threading.Lock()


class ExecuTorchGraph:
    """Inputs are read in place, so the weights are never copied. `threads` applies to the whole process."""

    def __init__(self, model: bytes, threads: int = 1) -> None:
        self._model = model  # the runtime reads it in place
        with _turn:
            if _runtime._threadpool_get_thread_count() != threads:
                _runtime._unsafe_reset_threadpool(threads)
            self._method = _runtime._load_program_from_buffer(model).load_method("forward")

    def __call__(self, inputs: Sequence[Array]) -> Sequence[Array]:
        with _turn:
            return [np.from_dlpack(result).copy() for result in self._method(list(inputs))]
