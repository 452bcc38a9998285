"""Removes work that a node-for-node translation leaves behind."""

from collections import Counter
from collections.abc import Sequence

from onnx import NodeProto, helper

SAME_SHAPES = "same shapes"  # the name of an elementwise node that broadcasts nothing


def _attribute(node: NodeProto, name: str, default: object) -> object:
    return next((helper.get_attribute_value(each) for each in node.attribute if each.name == name), default)


def tidy(nodes: Sequence[NodeProto], outputs: Sequence[str]) -> list[NodeProto]:
    makers = {name: node for node in nodes for name in node.output}
    for node in nodes:
        if node.op_type == "Reshape":
            while (maker := makers.get(node.input[0])) and maker.op_type == "Reshape":
                node.input[0] = maker.input[0]
        for index in range(len(node.input)):
            source, flipped = _untransposed(node.input[index], makers)
            if not flipped:
                node.input[index] = source
            elif node.op_type == "Gemm" and index < 2:  # so that no weights are copied
                node.input[index] = source
                node.attribute.append(helper.make_attribute("trans" + "AB"[index], 1))
    nodes = _needed(nodes, set(outputs))
    uses = Counter(name for node in nodes for name in node.input)
    for node in nodes:
        maker = makers.get(node.input[-1]) if node.input else None
        if not maker or uses[node.input[-1]] > 1:
            continue
        if node.op_type == "Identity":  # the maker can write the output itself
            maker.output[list(maker.output).index(node.input[0])] = node.output[0]
            node.output[0] = ""
        elif node.op_type == "Add" and node.name == SAME_SHAPES and maker.op_type == "Gemm" and len(maker.input) == 2:
            node.op_type, node.input[:] = "Gemm", [*maker.input, node.input[0]]  # the product is never stored
            node.attribute.extend(maker.attribute)
    for node in nodes:
        node.ClearField("name")
    return _needed(nodes, set(outputs))


def _untransposed(name: str, makers: dict[str, NodeProto]) -> tuple[str, bool]:
    flipped = False
    while (maker := makers.get(name)) and maker.op_type == "Transpose" and _attribute(maker, "perm", 0) == [1, 0]:
        name, flipped = maker.input[0], not flipped
    return name, flipped


def _needed(nodes: Sequence[NodeProto], wanted: set[str]) -> list[NodeProto]:
    kept = []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            if node.op_type == "MaxPool" and node.output[-1] not in wanted:
                del node.output[1:]
            wanted.update(node.input)
            kept.append(node)
    return kept[::-1]
