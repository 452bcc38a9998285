"""Building one traced graph out of others."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import fx
from torch.fx._lazy_graph_module import _LazyGraphModule

from ..tracing.memory import blank
from ..tracing.recording import trace

_VIEWS = ("alias", "detach", "permute", "view", "_unsafe_view", "squeeze", "unsqueeze", "expand")


def operator_name(node: fx.Node) -> str:
    return getattr(node.target, "__name__", node.op).partition(".")[0]


def is_view(node: fx.Node) -> bool:
    return operator_name(node) in _VIEWS


def matrix_of(node: Any) -> tuple[fx.Node, bool]:
    """The matrix that `node` is a view of, and whether it is transposed."""
    flipped = False
    while operator_name(node) in ("alias", "detach") or (operator_name(node) == "permute" and node.args[1] == [1, 0]):
        node, flipped = node.args[0], flipped ^ (operator_name(node) == "permute")
    return node, flipped


def readers(node: fx.Node) -> Iterator[fx.Node]:
    """The nodes that compute with `node`, directly or through views of it."""
    for user in node.users:
        yield from readers(user) if is_view(user) else [user]


def inputs_of(traced: fx.GraphModule) -> list[fx.Node]:
    return list(traced.graph.find_nodes(op="placeholder"))


def outputs_of(traced: fx.GraphModule) -> list[fx.Node]:
    return list(traced.graph.output_node().args[0])  # pyright: ignore[reportArgumentType, reportReturnType]


@lru_cache(maxsize=4096)
def _piece(function: Callable[..., Any], examples: tuple[Any, ...], settings: tuple[Any, ...]) -> fx.GraphModule:
    def listed(*tensors: torch.Tensor) -> Sequence[Any]:
        result = function(*tensors, **dict(settings))
        return result if isinstance(result, list | tuple) else [result]

    traced = trace(listed, *(blank(shape, dtype) for shape, dtype in examples))
    traced.graph.eliminate_dead_code()
    return traced


class Splicer:
    """Nodes run in the order in which they are added, and that order decides a device's peak memory."""

    def __init__(self) -> None:
        self._graph, self._constants = fx.Graph(), torch.nn.Module()
        self._names: dict[int, str] = {}

    def input(self, example: torch.Tensor) -> fx.Node:
        node = self._graph.placeholder(f"input_{len(self._graph.nodes)}")
        node.meta["val"] = example
        return node

    def copy(self, node: fx.Node, translate: Callable[[fx.Node], Any]) -> fx.Node:
        # As Graph.node_copy, which spends most of its time checking the arguments again.
        arguments: Any = fx.map_arg((node.args, node.kwargs), translate)
        copied = self._graph.create_node(node.op, node.target, name="node")
        copied._update_args_kwargs(*arguments)
        copied.meta = dict(node.meta)
        if node.op == "get_attr":
            value = getattr(node.graph.owning_module, str(node.target))
            copied.target = self._names.setdefault(id(value), f"constant_{len(self._names)}")
            setattr(self._constants, copied.target, value)
        return copied

    def calls(self, function: Callable[..., Any], *arguments: fx.Node, **settings: Any) -> list[fx.Node]:
        """Add what `function` does to tensors shaped like `arguments`. Both it and `settings` key a cache."""
        examples = tuple((tuple(each.meta["val"].shape), each.meta["val"].dtype) for each in arguments)
        piece = _piece(function, examples, tuple(settings.items()))
        copies = dict(zip(inputs_of(piece), arguments, strict=True))
        for node in piece.graph.nodes:
            if node.op not in ("placeholder", "output"):
                copies[node] = self.copy(node, copies.__getitem__)
        return [copies[node] for node in outputs_of(piece)]

    def call(self, function: Callable[..., Any], *arguments: fx.Node, **settings: Any) -> fx.Node:
        return self.calls(function, *arguments, **settings)[0]

    def finish(self, *outputs: fx.Node) -> fx.GraphModule:
        self._graph.output(list(outputs))
        self._graph.eliminate_dead_code()
        return _LazyGraphModule(self._constants, self._graph)
