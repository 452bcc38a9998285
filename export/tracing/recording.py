"""Records the operators that a function runs, as a graph.

PyTorch's make_fx gives the same graphs, as a test checks, but builds a fake tensor for every value. With it an export
takes two to three times the CPU time: roughly 64 s against 27 s for shakespeare-lstm, with torch 2.16 on x86-64.
"""

import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode

from .decompositions import decompositions

aten: Any = torch.ops.aten


class EagerMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled here, so the compiler need not be loaded


class _Recorder(EagerMode):
    def __init__(self, table: dict[Any, Callable[..., Any]]) -> None:
        super().__init__()
        self.graph, self.constants, self._table = fx.Graph(), torch.nn.Module(), table
        # By each tensor's id. Tensors are freed as they would be without the recorder, so an id may be used again.
        self._nodes: dict[int, tuple[fx.Node, weakref.ref[Tensor]]] = {}

    def bind(self, node: fx.Node, value: Any) -> None:
        """meta["val"] has the value's shape and type, and no memory."""
        if isinstance(value, Tensor):
            self._nodes[id(value)] = node, weakref.ref(value)
            node.meta["val"] = torch.empty_strided(value.shape, [0] * value.dim(), dtype=value.dtype)
        elif isinstance(value, list | tuple):
            items = [self.graph.call_function(operator.getitem, (node, index)) for index in range(len(value))]
            for item, each in zip(items, value, strict=True):
                self.bind(item, each)
            node.meta["val"] = [item.meta["val"] for item in items]
        else:
            node.meta["val"] = value

    def node(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        if id(value) not in self._nodes or self._nodes[id(value)][1]() is not value:
            setattr(self.constants, name := f"constant_{len(self.graph.nodes)}", value.detach().clone())
            self.bind(self.graph.create_node("get_attr", name), value)
        return self._nodes[id(value)][0]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for simpler in filter(None, (self._table.get(func), func.decompose)):
            with self:
                if (result := simpler(*args, **kwargs)) is not NotImplemented:
                    return result
        recorded = aten.clone.default if func is aten.lift_fresh.default else func
        node = self.graph.call_function(recorded, *map_aggregate((args, kwargs), self.node))
        self.bind(node, result := func(*args, **kwargs))
        return result


def trace(function: Callable[..., Sequence[Any]], *inputs: Tensor, decompose: bool = True) -> fx.GraphModule:
    """`function` of tensors, returning several, as a graph."""
    recorder = _Recorder(decompositions() if decompose else {})
    for index, value in enumerate(inputs):
        recorder.bind(recorder.graph.placeholder(f"input_{index}"), value)
    with recorder:
        results = list(function(*inputs))
    recorder.graph.output([recorder.node(result) for result in results])
    return _LazyGraphModule(recorder.constants, recorder.graph)
