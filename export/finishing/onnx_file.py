"""A self-contained ONNX file: the bundle's one-row graph, scanned over a batch, with weights and scaling inside."""

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper

from ...core.bundle import PREDICT, TRUNK, Bundle
from ...edge_client.data.table import Array
from ...edge_client.predict import Predictor


def to_onnx(trained: Predictor, description: str) -> bytes:
    """x (n, *rows.shape) -> output (n, ...), for any n from 1. Several inputs each have their own name."""
    rows, source = trained.rows, onnx.load_from_string(trained.bundle.graph("onnx", PREDICT))
    inner = compose.add_prefix_graph(source.graph, "model/")
    *tensors, one_row = inner.input
    views = trained.bundle.graph_tensors(trained.weights)
    constants: dict[str, Array] = {tensor.name: view for tensor, view in zip(tensors, views, strict=True)}
    constants["axis_1"] = np.array([1], np.int64)
    nodes: list[onnx.NodeProto] = []
    row_nodes, row_constants = list(inner.node), list(inner.initializer)
    if trained.bundle.manifest.features:
        trunk = compose.add_prefix_graph(_trunk(trained.bundle), "trunk/")
        row_nodes[:0] = [*trunk.node, helper.make_node("Identity", [trunk.output[0].name], [one_row.name])]
        row_constants, one_row = [*trunk.initializer, *row_constants], trunk.input[0]

    def node(kind: str, *inputs: str, **attributes: onnx.GraphProto | int) -> str:
        nodes.append(helper.make_node(kind, inputs, [name := f"{kind}_{len(nodes)}"], **attributes))  # pyright: ignore[reportArgumentType]
        return name

    def constant(name: str, shape: tuple[int, ...] = (-1,)) -> str:
        constants[name] = np.array(getattr(rows, name), np.float32).reshape(shape)
        return name

    x, given = "x", [_batched("x", one_row)]
    if rows.inputs:
        types = [helper.np_dtype_to_tensor_dtype(np.dtype(each.dtype)) for each in rows.inputs]
        pairs = zip(rows.inputs, types, strict=True)
        given = [helper.make_tensor_value_info(each.name, kind, ["n", *each.shape]) for each, kind in pairs]
        flat = [node("Cast", node("Flatten", each.name), to=one_row.type.tensor_type.elem_type) for each in given]
        x = node("Concat", *flat, axis=1)
    if rows.mean:
        constants["zero"] = np.zeros((), np.float32)
        x = node("Div", node("Sub", x, constant("mean", rows.scaling_shape)), constant("std", rows.scaling_shape))
        x = node("Where", node("IsNaN", x), "zero", x)
    body = helper.make_graph(row_nodes, "one_row", [one_row], inner.output, row_constants)
    output = node("Squeeze", node("Scan", node("Unsqueeze", x, "axis_1"), body=body, num_scan_inputs=1), "axis_1")
    if rows.target_mean:
        node("Add", node("Mul", output, constant("target_std")), constant("target_mean"))
    nodes[-1].output[0] = "output"
    graph = helper.make_graph(
        nodes,
        trained.bundle.manifest.name,
        given,
        [_batched("output", inner.output[0])],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    model = helper.make_model(
        graph, opset_imports=source.opset_import, ir_version=source.ir_version, producer_name="edgemapo"
    )
    helper.set_model_props(model, {"edgemapo": description})
    return model.SerializeToString()


def _trunk(bundle: Bundle) -> onnx.GraphProto:
    """With its weights inside."""
    graph = onnx.load_from_string(bundle.graph("onnx", TRUNK)).graph
    arrays = bundle.trunk_weights()
    for weights in graph.initializer:
        if weights.name in arrays:
            weights.CopyFrom(numpy_helper.from_array(arrays[weights.name], weights.name))
    return graph


def _batched(name: str, one_row: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
    kind = one_row.type.tensor_type
    return helper.make_tensor_value_info(name, kind.elem_type, ["n", *(axis.dim_value for axis in kind.shape.dim[1:])])
