"""How much memory a graph's intermediate values need, and giving it back."""

import math
from itertools import accumulate

import numpy as np
import onnx
import onnxruntime
from onnx import helper, parser, shape_inference

_VIEWS = ("Reshape", "Identity")  # ONNX Runtime gives these their input's buffer


def scratch_bytes(serialised: bytes) -> int:
    """The most that are alive at once, with the nodes run in order. A kernel's own workspace is not counted."""
    graph = shape_inference.infer_shapes(onnx.load_from_string(serialised), data_prop=True).graph
    sizes = {
        value.name: math.prod(dim.dim_value for dim in value.type.tensor_type.shape.dim)
        * helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type).itemsize
        for value in graph.value_info
    }
    owners: dict[str, str] = {}
    last_use: dict[str, int] = {}
    change = [0] * (len(graph.node) + 1)
    for index, node in enumerate(graph.node):
        last_use |= {owners.get(name, name): index for name in node.input}
        if node.op_type in _VIEWS:
            owners[node.output[0]] = owners.get(node.input[0], node.input[0])
        else:
            last_use |= dict.fromkeys(node.output, index)
            change[index] += sum(sizes.get(name, 0) for name in node.output)
    for name, index in last_use.items():
        change[index + 1] -= sizes.get(name, 0)
    return max(accumulate(change))


def release_arena() -> None:
    """ONNX Runtime keeps what a graph needed, in an arena that all graphs share. Only a run can ask it to shrink."""
    model = parser.parse_model('<ir_version: 9, opset_import: ["": 20]> g (float[1] x) => (float[1] y) {y = Neg(x)}')
    options, shrinking = onnxruntime.SessionOptions(), onnxruntime.RunOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.use_env_allocators", "1")
    shrinking.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    session.run(None, {"x": np.zeros(1, np.float32)}, shrinking)
