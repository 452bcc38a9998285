"""Running a graph on ExecuTorch."""

import importlib
import os
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..data.table import Array

# Without this, the runtime imports PyTorch wherever that is installed.
os.environ.setdefault("EXECUTORCH_PYBINDINGS_TENSOR_OUTPUT", "executorch")
runtime: Any = importlib.import_module("executorch.extension.pybindings._C")
# A program's tensors have fixed places, and all programs share one pool of threads and XNNPACK's workspace.
_turn = threading.Lock()


class ExecuTorchGraph:
    """Inputs are read in place, so the weights are never copied. `threads` applies to the whole process."""

    def __init__(self, model: bytes, threads: int = 1) -> None:
        self._model = model  # the runtime reads it in place
        with _turn:
            if runtime._threadpool_get_thread_count() != threads:
                runtime._unsafe_reset_threadpool(threads)
            self._method = runtime._load_program_from_buffer(model).load_method("forward")

    def __call__(self, inputs: Sequence[Array]) -> Sequence[Array]:
        with _turn:
            return [np.from_dlpack(result).copy() for result in self._method(list(inputs))]
