"""Cuts a traced forward pass in two: the trunk, which nothing that moves has touched, and the rest."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import networkx
import torch
from torch import Tensor, fx

from ...core import manifest
from ..projection.splicing import Splicer, inputs_of, operator_name, outputs_of

_LEAST_PRODUCTS = 100_000  # a row. With fewer, computing features is quicker than looking them up
_PRODUCTS = ("convolution", "mm", "addmm", "bmm")


class Cut(NamedTuple):
    """`trunk` is (each tensor, x) -> features (n, F). `rest` is as the whole was, but takes features for x."""

    trunk: fx.GraphModule
    rest: fx.GraphModule


def cut(traced: fx.GraphModule, tensors: Sequence[manifest.Tensor]) -> Cut | None:
    """`traced` is a `forward_graph`. None if its trunk is too small to be worth keeping apart."""
    *weights, x, mask, noise = inputs_of(traced)
    moved = (node for node, tensor in zip(weights, tensors, strict=True) if tensor.role != "frozen")
    changing = _descendants(traced, [*moved, mask, noise])
    from_x = _descendants(traced, [x])
    fixed = [node for node in traced.graph.nodes if node in from_x and node not in changing]
    costly = [node for node in fixed if operator_name(node) in (*_PRODUCTS, "embedding")]
    if sum(map(_work, costly)) < _LEAST_PRODUCTS * len(x.meta["val"]):
        return None
    frontier = _narrowest(fixed, costly, changing)
    return Cut(_trunk(traced, frontier), _rest(traced, frontier)) if frontier else None


def _descendants(traced: fx.GraphModule, sources: Iterable[fx.Node]) -> set[fx.Node]:
    found = set(sources)
    for node in traced.graph.nodes:
        if not found.isdisjoint(node.all_input_nodes):
            found.add(node)
    return found


def _work(node: fx.Node) -> int:
    """About how many products it takes."""
    name, results = operator_name(node), node.meta["val"].numel()
    operands = [each.meta["val"] for each in node.args if isinstance(each, fx.Node)]
    if name == "convolution":
        return results * math.prod(operands[1].shape[1:])
    return results * (1 if name == "embedding" else operands[-1].shape[-2])


def _narrowest(fixed: Sequence[fx.Node], costly: Sequence[fx.Node], changing: set[fx.Node]) -> list[fx.Node]:
    """The fewest numbers that part x and the `costly` nodes from all that is `changing`: a minimum cut.

    Only values with the rows first can be cut. Of equal cuts it gives the earliest, which dropout does not move.
    """
    flow, rows = networkx.DiGraph(), len(fixed[0].meta["val"])
    for node in fixed:
        value = node.meta["val"]
        by_row = isinstance(value, Tensor) and value.shape[:1] == (rows,)
        flow.add_edge((node, "out"), (node, "in"), **{"capacity": value.numel()} if by_row else {})
        flow.add_edges_from(("rest" if user in changing else (user, "in"), (node, "out")) for user in node.users)
    flow.add_edges_from(((node, "in"), "trunk") for node in (fixed[0], *costly))
    try:
        _, (_, inside) = networkx.minimum_cut(flow, "rest", "trunk")
    except networkx.NetworkXUnbounded:
        return []
    return [node for node in fixed if (node, "in") in inside and (node, "out") not in inside]


def _joined(*values: Tensor) -> Tensor:
    return torch.cat([value.reshape(len(value), -1).float() for value in values], dim=1)


def _part(features: Tensor, *, start: int, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return features[:, start : start + math.prod(shape[1:])].reshape(shape).to(dtype)


def _trunk(traced: fx.GraphModule, frontier: Sequence[fx.Node]) -> fx.GraphModule:
    out = Splicer()
    copies = {node: out.input(node.meta["val"]) for node in inputs_of(traced)[:-2]}
    for node in traced.graph.nodes:
        if node.op not in ("placeholder", "output") and all(each in copies for each in node.all_input_nodes):
            copies[node] = out.copy(node, copies.__getitem__)
    return out.finish(out.call(_joined, *map(copies.__getitem__, frontier)))


def _rest(traced: fx.GraphModule, frontier: Sequence[fx.Node]) -> fx.GraphModule:
    out, (*weights, _, mask, noise) = Splicer(), inputs_of(traced)
    values = [node.meta["val"] for node in frontier]
    copies = {node: out.input(node.meta["val"]) for node in weights}
    features, start = out.input(_joined(*values)), 0
    copies |= {node: out.input(node.meta["val"]) for node in (mask, noise)}
    for node, value in zip(frontier, values, strict=True):
        copies[node] = out.call(_part, features, start=start, shape=tuple(value.shape), dtype=value.dtype)
        start += value[0].numel()
    for node in traced.graph.nodes:
        is_new = node.op not in ("placeholder", "output") and node not in copies
        if is_new and all(each in copies for each in node.all_input_nodes):
            copies[node] = out.copy(node, copies.__getitem__)
    return out.finish(*map(copies.__getitem__, outputs_of(traced)))
