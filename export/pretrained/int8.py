"""A trunk's Linear layers and embeddings at 8 bits a weight, with a scale for each block of a row.

ONNX Runtime's MatMulNBits rounds a layer's input by such blocks too. One scale for the whole input would lose much
more, since transformers have a few very large activations.
"""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from ...core.manifest import INT8_BLOCK, Frozen
from ...edge_client.data.table import Array

DOMAIN = "com.microsoft"


def quantised(matrix: Array) -> tuple[Array, Array]:
    """The codes (rows, blocks, INT8_BLOCK) and scales (rows, blocks), as `Frozen` defines them."""
    blocks = matrix.reshape(len(matrix), -1, INT8_BLOCK)
    scales = np.maximum(np.abs(blocks).max(axis=2) / np.float32(127), np.float32(1e-30))
    return (np.rint(blocks / scales[..., None]) + 128).astype(np.uint8), scales


def suitable(model: onnx.ModelProto, frozen: Sequence[Frozen]) -> set[str]:
    """The names of the matrices that only the trunk reads, and only as a Linear layer or an embedding does."""
    matrices = (tensor for tensor in frozen if tensor.in_trunk and not tensor.is_input and len(tensor.shape) == 2)
    names = {tensor.name for tensor in matrices if tensor.shape[1] % INT8_BLOCK == 0}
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
    (codes, scales), made = tensor.members, list[NodeProto]()

    def node(kind: str, *inputs: str, **settings: object) -> str:
        made.append(helper.make_node(kind, inputs, [name := f"{original.output[0]}/{len(made)}"], **settings))  # pyright: ignore[reportArgumentType]
        return name

    def constant(value: Array) -> str:
        return node("Constant", value=numpy_helper.from_array(value))

    if original.op_type == "Gemm":
        rows, columns = tensor.shape
        settings = {"N": rows, "K": columns, "bits": 8, "block_size": INT8_BLOCK, "accuracy_level": 4}
        product = node("MatMulNBits", original.input[0], codes, scales, domain=DOMAIN, **settings)
        if bias := original.input[2:]:
            node("Add", product, *bias)
    else:
        places = original.input[1]
        levels = node("Cast", node("Gather", codes, places), to=onnx.TensorProto.FLOAT)
        factors = node("Unsqueeze", node("Gather", scales, places), constant(np.array([-1])))
        values = node("Mul", node("Sub", levels, constant(np.array(128, np.float32))), factors)
        node("Reshape", values, node("Concat", node("Shape", places), constant(np.array([-1])), axis=0))
    made[-1].output[0] = original.output[0]
    return made
