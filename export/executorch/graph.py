"""Writes a traced graph as an ExecuTorch program, node for node.

ExecuTorch's own lowering traces a graph again in each of its passes, and leaves products and convolutions to slow
kernels when their weights are inputs. Its schemas and serialisers are used as they are.
"""

import operator
from functools import cache
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_leaves, tree_map_only

from ...edge_client.engine.executorch import runtime
from ..onnx.graph import OnnxOnlyError, UnknownOperatorError
from ..projection.splicing import inputs_of, operator_name
from . import values as v
from .operators import MIXED, OPERATORS, expand
from .program import write_program
from .values import Operand

aten: Any = torch.ops.aten
_RESHAPES = ("alias", "clone", "detach", "lift_fresh_copy", "squeeze", "unsqueeze", "view", "_unsafe_view")
_IMPLIED = ("dtype", "layout", "device", "pin_memory")  # by the tensor that a kernel writes to
_STORED_NUMBERS = 4096


def to_executorch(traced: fx.GraphModule) -> bytes:
    """A .pte whose method `forward` has the graph's inputs and outputs. It reads its inputs in place."""
    placeholders = inputs_of(traced)
    values: dict[fx.Node, Any] = {
        node: Operand("input", tuple(node.meta["val"].shape), dtype=node.meta["val"].dtype) for node in placeholders
    }
    results = tree_leaves(traced.graph.output_node().args)
    for node in traced.graph.nodes:
        if node.op not in ("placeholder", "output"):
            values[node] = _lower(traced, node, values)
    return write_program([values[node] for node in placeholders], [_owned(values[node]) for node in results])


def _lower(traced: fx.GraphModule, node: fx.Node, values: dict[fx.Node, Any]) -> Any:
    """A `Value`, a list of them, or a tensor where the node depends on no input."""
    if node.op == "get_attr":
        return getattr(traced, str(node.target))
    target: Any = node.target
    given: Any = fx.map_arg((node.args, dict(node.kwargs)), values.__getitem__)
    if torch.Tag.nondeterministic_seeded in getattr(target, "tags", ()):
        raise UnknownOperatorError(node)
    if target is operator.getitem or not _values_in(given):
        return target(*given[0], **given[1])
    name, examples = operator_name(node), tree_leaves(node.meta["val"])
    first = next(each for each in examples if each is not None)
    if name == "full_like":
        return torch.full(first.shape, given[0][1], dtype=first.dtype)
    args, kwargs = tree_map_only(torch.Tensor, _stored, given)
    if name in _RESHAPES:
        return v.view(args[0], *first.shape)
    tensors, lowered = _values_in((args, kwargs)), None
    floats = first.dtype == torch.float32 and (name in MIXED or all(each.dtype == first.dtype for each in tensors))
    shapes = [first.shape, *(each.shape for each in tensors)]
    if name in OPERATORS and floats and all(len(shape) <= v.MAX_RANK and all(shape) for shape in shapes):
        lowered = OPERATORS[name](tuple(first.shape), *args, **kwargs)
    if isinstance(lowered, Operand) or len(lowered := lowered or []) == len(examples):
        return lowered
    if (results := _kernel(target, args, kwargs, examples)) is None:
        raise OnnxOnlyError(node)
    # What XNNPACK did not give, such as a pooling's indices, is computed only if something reads it.
    return results[0] if isinstance(node.meta["val"], torch.Tensor) else [*lowered, *results[len(lowered) :]]


def _values_in(arguments: Any) -> list[Operand]:
    return [each for each in tree_leaves(arguments) if isinstance(each, Operand)]


def _stored(data: torch.Tensor) -> Operand:
    """Of a large constant that repeats along some axes, such as a mask, one repeat is stored."""
    once = data
    for axis in range(data.dim() if data.numel() > _STORED_NUMBERS else 0):
        if (once == (first := once.narrow(axis, 0, 1))).all():
            once = first
    if once.shape == data.shape:
        return v.constant(data)
    if data.dtype == torch.float32:
        return expand(tuple(data.shape), v.constant(once))
    return (_kernel(aten.expand.default, (v.constant(once), list(data.shape)), {}, [data]) or [])[0]


def _owned(result: Operand | torch.Tensor) -> Operand:
    """An output needs memory of its own."""
    value = result if isinstance(result, Operand) else _stored(result)
    if value.root.op in ("input", "constant"):
        return (_kernel(aten.clone.default, (value,), {}, [value]) or [])[0]
    return v.view(value, *value.shape)


@cache
def _out_variant(target: Any) -> Any:
    """The schema of the runtime's kernel for an operator, or None."""
    name = f"{target._schema.name}_copy" if target.is_view else target._schema.name
    offered = runtime._get_operator_names()
    for schema in torch._C._jit_get_schemas_for_operator(name):
        if f"{name}.{schema.overload_name}" in offered and _signature(schema) == _signature(target._schema):
            return schema
    return None


def _signature(schema: Any) -> list[tuple[str, str]]:
    return [(each.name, str(each.type)) for each in schema.arguments if not each.is_out and each.name not in _IMPLIED]


def _kernel(target: Any, args: Any, kwargs: Any, examples: list[Any]) -> list[Operand] | None:
    if (schema := _out_variant(target)) is None:
        return None
    given = dict(zip((each.name for each in target._schema.arguments), args, strict=False)) | kwargs
    arguments = []
    for each in schema.arguments:
        if not each.is_out:
            argument = given.get(each.name, each.default_value)
            if isinstance(each.type, torch.TensorType) and not isinstance(argument, Operand):
                argument = v.constant(torch.tensor(argument))
            elif isinstance(argument, int) and str(each.type) in ("float", "Optional[float]"):
                argument = float(argument)
            arguments.append(None if isinstance(argument, torch.memory_format) else argument)
    settings = {"name": f"{schema.name}.{schema.overload_name}", "schema": schema, "arguments": arguments}
    call = Operand("kernel", (), tuple(_values_in(arguments)), settings)
    kinds = [((0,), torch.float32) if each is None else (tuple(each.shape), each.dtype) for each in examples]
    settings["results"] = results = [Operand("result", shape, (call,), dtype=dtype) for shape, dtype in kinds]
    return results
