"""A trace follows one path with fixed shapes. This finds the code for which that is not enough."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import fx

from ..projection.splicing import inputs_of, operator_name
from .recording import Source


class ValueDependenceError(NotImplementedError):
    """`advice` says what to write instead."""

    def __init__(self, source: Source, what: str, advice: str) -> None:
        super().__init__(what)
        self.source, self.advice = source, advice


def _is_validation(node: fx.Node) -> bool:
    """torch._check_tensor_all raises an error, or else changes nothing."""
    return operator_name(node.all_input_nodes[0]) == "_is_all_true"


def _shape_follows_values(node: Any, varying: set[fx.Node]) -> bool:
    if operator_name(node) == "index":
        return any(index in varying and index.meta["val"].dtype == torch.bool for index in node.args[1])
    return torch.Tag.dynamic_output_shape in node.target.tags and node.kwargs.get("output_size") is None


def refuse_branches(traced: fx.GraphModule, fixed: Iterable[bool]) -> None:
    """Python may look only at what never changes. `fixed` says which of the first inputs those are."""
    varying = set(inputs_of(traced)) - {node for node, same in zip(inputs_of(traced), fixed, strict=False) if same}
    node: Any
    for node in traced.graph.nodes:
        if varying.isdisjoint(node.all_input_nodes):
            continue
        varying.add(node)
        if "source" not in node.meta:
            continue
        if torch.Tag.data_dependent_output in node.target.tags and not _is_validation(node):
            raise ValueDependenceError(
                node.meta["source"],
                "reads a tensor's value in Python, as `if` and .item() do, and a graph always takes the same path",
                "Compute both sides and choose with torch.where(condition, a, b), and keep numbers as tensors. "
                "If the line only checks or logs, put it under `if not torch.compiler.is_compiling():`",
            )
        if _shape_follows_values(node, varying):
            raise ValueDependenceError(
                node.meta["source"],
                "makes a tensor whose shape depends on values, and a graph's shapes are fixed",
                "Keep every element and blank the unwanted ones, with x * mask or torch.where(mask, x, 0)",
            )
