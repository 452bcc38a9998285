"""A trunk's Linear layers and embeddings at 8 bits a weight, with a scale for each row and column.

A layer's input is rounded to 8 bits too, with a scale for each token, since transformers give a few tokens very large
activations. Both sides are unsigned: with signed weights, the sums of processors without VNNI can overflow.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from ...core.manifest import INT8_ZERO, Frozen
from ...edge_client.data.table import Array

_LARGEST, _TINY = np.float32(127), np.float32(1e-30)


def quantised(matrix: Array, input_squares: Array | None) -> tuple[Array, Array, Array]:
    """The members of a `Frozen` matrix. `input_squares` (columns,) are those of a Linear layer's typical input.

    A few of a transformer's channels are far larger than the rest. The column scales share that range out between the
    input and the weights, as in SmoothQuant, which about halves the error.
    """
    columns = np.ones(matrix.shape[1], np.float32)
    if input_squares is not None:
        weights, inputs = (each + 1e-3 * each.mean() + _TINY for each in ((matrix**2).mean(axis=0), input_squares))
        columns[:] = weights**0.25 / inputs**0.25
    balanced = matrix / columns
    rows = np.maximum(np.abs(balanced).max(axis=1) / _LARGEST, _TINY)
    return np.ascontiguousarray(np.rint(balanced.T / rows) + INT8_ZERO, np.uint8), rows, columns


def suitable(model: onnx.ModelProto, frozen: Sequence[Frozen]) -> set[str]:
    """The names of the matrices that only the trunk reads, and only as a Linear layer or an embedding does."""
    names = {tensor.name for tensor in frozen if tensor.in_trunk and not tensor.is_input and len(tensor.shape) == 2}
    for node in model.graph.node:
        names -= set(node.input) - {_matrix_of(node)}
    return names


def _matrix_of(node: NodeProto) -> str | None:
    settings = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    if node.op_type == "Gather" and not settings.get("axis"):
        return node.input[0]
    plain = {"alpha": 1, "beta": 1} | settings == {"alpha": 1, "beta": 1, "transB": 1}
    return node.input[1] if node.op_type == "Gemm" and plain else None


def nodes(original: NodeProto, tensor: Frozen) -> list[NodeProto]:
    """What replaces a Gemm or a Gather of `tensor`."""
    (codes, scales, column_scales), made = tensor.members, list[NodeProto]()

    def node(kind: str, *inputs: str, **settings: Any) -> str:
        made.append(helper.make_node(kind, inputs, [name := f"{original.output[0]}/{len(made)}"], **settings))
        return name

    def constant(value: Any) -> str:
        return node("Constant", value=numpy_helper.from_array(np.array(value)))

    last = constant([-1])
    if original.op_type == "Gemm":
        x, zero = node("Mul", original.input[0], column_scales), constant(np.uint8(INT8_ZERO))
        steps = node("Div", node("Max", node("ReduceMax", node("Abs", x), last), constant(_TINY)), constant(_LARGEST))
        levels = node("QuantizeLinear", node("Div", x, steps), constant(np.float32(1)), zero)
        product = node("Cast", node("MatMulInteger", levels, codes, zero, zero), to=TensorProto.FLOAT)
        product = node("Mul", node("Mul", product, scales), steps)
        if bias := original.input[2:]:
            node("Add", product, *bias)
    else:
        places = node("Reshape", original.input[1], last)
        levels = node("Cast", node("Gather", codes, places, axis=1), to=TensorProto.FLOAT)
        values = node("Mul", node("Sub", levels, constant(np.float32(INT8_ZERO))), node("Gather", scales, places))
        values = node("Mul", node("Transpose", values), column_scales)
        node("Reshape", values, node("Concat", node("Shape", original.input[1]), last, axis=0))
    made[-1].output[0] = original.output[0]
    return made
