"""Records the operators that a function runs, as a graph.

PyTorch's make_fx gives the same graphs, as a test checks, but builds a fake tensor for every value. With it an export
takes two to three times the CPU time: roughly 64 s against 27 s for shakespeare-lstm, with torch 2.16 on x86-64.
"""

import operator
import sys
import traceback
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode

from .decompositions import decompositions
from .memory import LARGE_BYTES, blank, trim_heap

aten: Any = torch.ops.aten

_DEPEND_ON_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_TRIM_EVERY_BYTES = 256 << 20
_NOT_THE_USERS = ("torch.", "edgemapo.export.")


class Source(NamedTuple):
    """The line of the user's code that led to an operator, and the layer whose method has that line."""

    file: str
    line: int
    layer: torch.nn.Module | None


def _source() -> Source:
    for frame, line in traceback.walk_stack(sys._getframe()):
        if not frame.f_globals.get("__name__", "").startswith(_NOT_THE_USERS):
            owner = frame.f_locals.get("self")
            return Source(frame.f_code.co_filename, line, owner if isinstance(owner, torch.nn.Module) else None)
    return Source("", 0, None)


class EagerMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled here, so the compiler need not be loaded


def _is_activation(func: Any, result: Any) -> bool:
    """Whether `result` is large, and has memory of its own with no gaps in it."""
    if func.is_view or func._schema.is_mutable or not isinstance(result, Tensor) or not result.is_floating_point():
        return False
    return result.untyped_storage().nbytes() == result.nbytes >= LARGE_BYTES


class _Recorder(EagerMode):
    def __init__(self, table: dict[Any, Callable[..., Any]]) -> None:
        super().__init__()
        self.graph, self.constants, self._table = fx.Graph(), torch.nn.Module(), table
        # By each tensor's id. Tensors are freed as they would be without the recorder, so an id may be used again.
        self._nodes: dict[int, tuple[fx.Node, weakref.ref[Tensor]]] = {}
        self._untrimmed_bytes = 0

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

    def _count(self, size_bytes: int) -> None:
        self._untrimmed_bytes += size_bytes
        if self._untrimmed_bytes > _TRIM_EVERY_BYTES:
            trim_heap()
            self._untrimmed_bytes = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for simpler in filter(None, (self._table.get(func), func.decompose)):
            with self:
                if (result := simpler(*args, **kwargs)) is not NotImplemented:
                    return result
        recorded = aten.clone.default if func is aten.lift_fresh.default else func
        node = self.graph.call_function(recorded, *map_aggregate((args, kwargs), self.node))
        if not _DEPEND_ON_VALUES.isdisjoint(func.tags):
            node.meta["source"] = _source()
        result = func(*args, **kwargs)
        if _is_activation(func, result):
            self._count(result.nbytes)
            if self._table:  # autograd would hold it until the backward pass
                result = blank(result.shape, result.dtype, result.stride())
        self.bind(node, result)
        return result


def trace(function: Callable[..., Sequence[Any]], *inputs: Tensor, decompose: bool = True) -> fx.GraphModule:
    """`function` of tensors, returning several, as a graph.

    With `decompose`, large results are replaced by zeros as they appear, so `function` must not look at values.
    """
    recorder = _Recorder(decompositions() if decompose else {})
    for index, value in enumerate(inputs):
        recorder.bind(recorder.graph.placeholder(f"input_{index}"), value)
    with recorder:
        results = list(function(*inputs))
    recorder.graph.output([recorder.node(result) for result in results])
    return _LazyGraphModule(recorder.constants, recorder.graph)
