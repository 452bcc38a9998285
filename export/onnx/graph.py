"""Writes a traced graph as ONNX, node for node.

PyTorch's exporter takes seconds a graph and reorders freely. A bundle holds several graphs, and their order of
nodes decides a device's peak memory.
"""

import operator
from collections.abc import Sequence
from typing import Any

import onnx
import torch
from onnx import helper
from torch import fx

from ..projection.splicing import inputs_of, operator_name, outputs_of
from . import arithmetic, shapes  # noqa: F401 (they fill OPERATORS)
from .tidying import tidy
from .windows import rewritten
from .writer import ELEMENT_TYPES, OPERATORS, Value, Writer

_OPSET, _IR_VERSION = 20, 9


class UnknownOperatorError(NotImplementedError):
    def __init__(self, node: fx.Node) -> None:
        super().__init__(f"the operator {operator_name(node)}")


class OnnxOnlyError(UnknownOperatorError):
    """ExecuTorch lacks the operator. Each graph is written for ONNX Runtime first, so that engine has it."""


def to_onnx(traced: fx.GraphModule, inputs: Sequence[str], outputs: Sequence[str]) -> bytes:
    traced, writer = rewritten(traced), Writer()
    placeholders, results = inputs_of(traced), outputs_of(traced)
    values: dict[fx.Node, Any] = {
        node: Value(name, node.meta["val"]) for name, node in zip(inputs, placeholders, strict=True)
    }
    for node in traced.graph.nodes:
        if node.op not in ("placeholder", "output"):
            values[node] = _lower(traced, node, values, writer)
    for name, node in zip(outputs, results, strict=True):
        writer.name_output(values[node], name)

    def declared(names: Sequence[str], nodes: Sequence[fx.Node]) -> list[onnx.ValueInfoProto]:
        examples = (node.meta["val"] for node in nodes)
        pairs = zip(names, examples, strict=True)
        return [helper.make_tensor_value_info(name, ELEMENT_TYPES[x.dtype], x.shape) for name, x in pairs]

    nodes = tidy(writer.nodes, outputs)
    used = {name for node in nodes for name in node.input}
    constants = [constant for constant in writer.constants if constant.name in used]
    graph = helper.make_graph(nodes, "edgemapo", declared(inputs, placeholders), declared(outputs, results), constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)
    return model.SerializeToString()


def _lower(traced: fx.GraphModule, node: fx.Node, values: dict[fx.Node, Any], writer: Writer) -> Any:
    """A `Value`, or a tensor where the node depends on no input."""
    if node.op == "get_attr":
        return getattr(traced, str(node.target))
    target: Any = node.target
    args: Any = fx.map_arg(node.args, values.__getitem__)
    kwargs: Any = fx.map_arg(node.kwargs, values.__getitem__)
    if torch.Tag.nondeterministic_seeded in getattr(target, "tags", ()):
        raise NotImplementedError(f"random numbers from {operator_name(node)}, other than dropout's")
    if target is operator.getitem or not any(_varies(values[each]) for each in node.all_input_nodes):
        return target(*args, **kwargs)
    if (lowering := OPERATORS.get(operator_name(node))) is None:
        raise UnknownOperatorError(node)
    writer.result = example = node.meta["val"]
    lowered = lowering(writer, *args, **kwargs)
    if isinstance(example, torch.Tensor):
        return Value(lowered, example) if isinstance(lowered, str) else lowered
    return [Value(name, each) for name, each in zip(lowered, example, strict=True)]


def _varies(value: Any) -> bool:
    return isinstance(value, Value) or (isinstance(value, list) and any(map(_varies, value)))
