"""Which tensors of a joint graph are the weights of a layer, and what goes into each such layer."""

from typing import Any, Literal, NamedTuple

from torch import fx

from .splicing import inputs_of, matrix_of, operator_name, outputs_of, readers


class Use(NamedTuple):
    """How a tensor is used in the forward pass. `nodes` are the products or convolutions that apply it to an input."""

    kind: Literal["layer", "embedding", "other"]
    nodes: tuple[fx.Node, ...] = ()


def _applies(node: Any, tensor: fx.Node) -> bool:
    """Whether `node` takes the dot product of its input with each row of `tensor`."""
    name = operator_name(node)
    if name == "convolution":
        return node.args[1] is tensor and not node.args[6]
    return name in ("mm", "addmm") and matrix_of(node.args[-1]) == (tensor, True)


def uses(joint: fx.GraphModule) -> dict[fx.Node, Use]:
    """For each tensor that moves. Its first reader decides, since a backward pass transposes the products."""
    position = {node: index for index, node in enumerate(joint.graph.nodes)}
    found = {}
    for tensor, _ in zip(inputs_of(joint), outputs_of(joint)[1:], strict=False):
        ordered = sorted(set(readers(tensor)), key=position.__getitem__)
        if ordered and _applies(ordered[0], tensor):
            found[tensor] = Use("layer", tuple(node for node in ordered if _applies(node, tensor)))
        else:
            found[tensor] = Use("embedding" if ordered and operator_name(ordered[0]) == "embedding" else "other")
    return found
