"""Running a graph on ONNX Runtime."""

import os
from collections.abc import Mapping, Sequence
from functools import cache

import onnxruntime

from ..data.table import Array

# `core` turns telemetry off before the import. This is for a user's program that imported onnxruntime before edgemapo:
# it is too late to stop the start-up event and the device id, but the library's other events can still be stopped.
onnxruntime.disable_telemetry_events()


@cache
def _share_one_arena() -> None:
    """Training and evaluating never overlap, so their graphs can use the same memory."""
    kinds = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    onnxruntime.create_and_register_allocator(onnxruntime.OrtMemoryInfo("Cpu", *kinds), onnxruntime.OrtArenaCfg({}))


def _options(threads: int) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # A graph may name files to take its constants from. Without this, it could read the working folder.
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
    # Both of these hold buffers for later nodes: ResNet-18 took 80 to 190 MiB more with them.
    options.enable_mem_pattern = options.enable_mem_reuse = False
    _share_one_arena()
    options.add_session_config_entry("session.use_env_allocators", "1")
    return options


class TrunkGraph:
    """A forward pass over fixed `weights`, with all of the engine's optimisations."""

    def __init__(self, model: bytes, weights: Mapping[str, Array], threads: int = 1) -> None:
        options = _options(threads)
        # So the weights are held once. Packing them beforehand would save a tenth of the time, and hold them twice.
        options.add_session_config_entry("session.disable_prepacking", "1")
        options.add_session_config_entry("session.use_external_initializer_file_buffers_directly", "1")
        self._buffers = [array.reshape(-1).view("u1") for array in weights.values()]
        if weights:
            sizes = list(map(len, self._buffers))
            options.add_external_initializers_from_files_in_memory(list(weights), self._buffers, sizes)
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def __call__(self, inputs: Sequence[Array]) -> Sequence[Array]:
        return self._session.run(None, {"row": inputs[0]})  # pyright: ignore[reportReturnType]


class OnnxGraph:
    """Inputs are read in place, so the weights are never copied."""

    def __init__(self, model: bytes, threads: int = 1) -> None:
        options = _options(threads)
        # Export has ordered the nodes so that each gradient is projected, and freed, as it appears.
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self._inputs = [value.name for value in self._session.get_inputs()]

    def __call__(self, inputs: Sequence[Array]) -> Sequence[Array]:
        return self._session.run(None, dict(zip(self._inputs, inputs, strict=True)))  # pyright: ignore[reportReturnType]

    def run_into(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        """Write the results into `outputs`, which may be among the inputs if export ordered the graph for that."""
        binding = self._session.io_binding()
        for name, array in zip(self._inputs, inputs, strict=True):
            binding.bind_cpu_input(name, array)
        for value, array in zip(self._session.get_outputs(), outputs, strict=True):
            binding.bind_output(value.name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
        self._session.run_with_iobinding(binding)
