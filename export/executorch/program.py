"""From values to the bytes of a .pte: XNNPACK's subgraphs, kernel calls between them, and a place for each tensor."""

import dataclasses
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import torch
from executorch.backends.xnnpack.serialization import xnnpack_graph_schema as xnn
from executorch.backends.xnnpack.serialization.xnnpack_graph_serialize import serialize_xnnpack_binary
from executorch.backends.xnnpack.utils import xnnpack_constants as flags
from executorch.exir import schema
from executorch.exir._serialize._program import PTEFile, serialize_pte_binary
from executorch.exir.tensor import scalar_type_enum
from executorch.exir.version import EXECUTORCH_SCHEMA_VERSION
from torch.utils._pytree import tree_structure, treespec_dumps

from . import values as v
from .values import Operand

_ALIGNMENT = 64
_SUBGRAPH_NODES = 400  # XNNPACK plans a subgraph's memory in quadratic time


def write_program(inputs: Sequence[Operand], outputs: Sequence[Operand]) -> bytes:
    stages = list(_stages(outputs))
    last_read = {each.root: index for index, stage in enumerate(stages) for step in stage for each in step.inputs}
    last_read |= {each.root: len(stages) for each in outputs}
    plan, arena = _ExecutionPlan(), _Arena()
    input_ids = [plan.tensor(each) for each in inputs]
    for index, stage in enumerate(stages):
        is_kernel = stage[0].op == "kernel"
        made = stage[0].settings["results"] if is_kernel else [each for each in stage if last_read[each] > index]
        arena.release(index)
        plan.offsets |= {each: arena.take(each.size * each.dtype.itemsize, last_read.get(each, index)) for each in made}
        if is_kernel:
            plan.call_kernel(stage[0])
        else:
            plan.call_xnnpack(stage, made)
    return plan.serialised(input_ids, [plan.tensor(each) for each in outputs], arena.size_bytes)


def _stages(outputs: Sequence[Operand]) -> Iterator[list[Operand]]:
    """What the outputs need, in order: each stage is one kernel call, or a run of XNNPACK's nodes."""
    needed, stack = set(), list(outputs)
    while stack:
        if (value := stack.pop()) not in needed:
            needed.add(value)
            stack += value.inputs
    steps = sorted((each for each in needed if each.op.startswith(("XNN", "kernel"))), key=lambda each: each.serial)
    for is_kernel, group in groupby(steps, lambda each: each.op == "kernel"):
        run, length = list(group), 1 if is_kernel else _SUBGRAPH_NODES
        yield from (run[start : start + length] for start in range(0, len(run), length))


class _Arena:
    """Gives each tensor the first gap that it fits."""

    def __init__(self) -> None:
        self.size_bytes = _ALIGNMENT
        self._taken: list[tuple[int, int, int]] = []

    def release(self, stage: int) -> None:
        self._taken = [each for each in self._taken if each[2] >= stage]

    def take(self, size_bytes: int, last_stage: int) -> int:
        offset, size_bytes = 0, size_bytes + -size_bytes % _ALIGNMENT
        for start, end, _ in sorted(self._taken):
            if offset + size_bytes <= start:
                break
            offset = end
        self._taken.append((offset, offset + size_bytes, last_stage))
        self.size_bytes = max(self.size_bytes, offset + size_bytes + _ALIGNMENT)  # XNNPACK reads past an end
        return offset


class _ExecutionPlan:
    def __init__(self) -> None:
        self.offsets: dict[Operand, int] = {}
        self._values: list[schema.EValue] = []
        self._instructions: list[schema.Instruction] = []
        self._tensors: dict[tuple[Any, ...], int] = {}
        self._operators: dict[str, int] = {}
        self._constants: dict[bytes, int] = {b"": 0}
        self._subgraphs: dict[bytes, int] = {}
        self._delegates: list[int] = []

    def _add(self, value: Any) -> int:
        self._values.append(schema.EValue(value))
        return len(self._values) - 1

    def tensor(self, value: Operand) -> int:
        root, shape, buffer, place = value.root, list(value.shape), 0, None
        if root.op == "constant":
            buffer = self._constants.setdefault(root.settings["data"].numpy().tobytes(), len(self._constants))
        elif root.op != "input":
            place = schema.AllocationDetails(1, self.offsets[root] % 2**32, self.offsets[root] >> 32)
        if (key := (buffer or root, value.dtype, *shape)) not in self._tensors:
            kind, order = scalar_type_enum(value.dtype), list(range(len(shape)))
            static = schema.TensorShapeDynamism.STATIC
            self._tensors[key] = self._add(schema.Tensor(kind, 0, shape, order, False, 0, buffer, place, static))
            if root.op == "input" and root is not value:  # its address is known only when the program runs
                self._call(
                    "executorch_prim::et_view.default", [*map(self._argument, (root, shape)), self._tensors[key]]
                )
        return self._tensors[key]

    def _argument(self, given: Any, kind: str = "List[int]") -> int:
        match given:
            case Operand():
                return self.tensor(given)
            case torch.dtype():
                return self._add(schema.Int(scalar_type_enum(given)))
            case None:
                return self._add(schema.Null())
            case list() | tuple() if "List[bool]" in kind or "List[float]" in kind:
                return self._add((schema.BoolList if "bool" in kind else schema.DoubleList)(list(given)))
            case list() | tuple():
                lists = {"List[Tensor]": schema.TensorList, "List[Optional[Tensor]]": schema.OptionalTensorList}
                items = [-1 if each is None else self._argument(each) for each in given]
                return self._add(lists.get(kind, schema.IntList)(items))
        scalars = {bool: schema.Bool, int: schema.Int, float: schema.Double, str: schema.String}
        return self._add(scalars[type(given)](given))

    def _call(self, name: str, arguments: list[int]) -> None:
        operator = self._operators.setdefault(name, len(self._operators))
        self._instructions.append(schema.Instruction(schema.KernelCall(operator, arguments)))

    def call_kernel(self, call: Operand) -> None:
        """The arguments are followed by the places of the results, and then by what the kernel returns."""
        results, declared = call.settings["results"], call.settings["schema"].arguments
        places = [results] if str(declared[-1].type) == "List[Tensor]" else results
        given = zip([*call.settings["arguments"], *places], declared, strict=True)
        arguments = [self._argument(each, str(argument.type)) for each, argument in given]
        returned = arguments[-1] if len(places) == 1 else self._argument(results, "List[Tensor]")
        self._call(call.settings["name"], [*arguments, returned])

    def call_xnnpack(self, steps: Sequence[Operand], outputs: Sequence[Operand]) -> None:
        inside, inputs = set(steps), {}
        for each in (each for step in steps for each in step.inputs if each.root not in inside):
            inputs.setdefault(self.tensor(_ranked(each)), []).append(each)
        subgraph = _subgraph(list(inputs.values()), steps, outputs)
        self._delegates.append(self._subgraphs.setdefault(subgraph, len(self._subgraphs)))
        arguments = [*inputs, *(self.tensor(_ranked(each)) for each in outputs)]
        self._instructions.append(schema.Instruction(schema.DelegateCall(len(self._delegates) - 1, arguments)))

    def serialised(self, inputs: list[int], outputs: list[int], arena_bytes: int) -> bytes:
        trees = ((tuple(inputs), {}), tuple(outputs))
        places = (schema.BackendDelegateDataReference(schema.DataLocation.INLINE, each) for each in self._delegates)
        plan = schema.ExecutionPlan(
            "forward",
            schema.ContainerMetadata(*(treespec_dumps(tree_structure(tree)) for tree in trees)),
            self._values,
            inputs,
            outputs,
            [schema.Chain([], [], self._instructions, None)],
            [schema.Operator(*name.split(".")) for name in self._operators],
            [schema.BackendDelegate("XnnpackBackend", place, []) for place in places],
            [0, arena_bytes],
        )
        constants = list(map(schema.Buffer, self._constants))
        subgraphs = list(map(schema.BackendDelegateInlineData, self._subgraphs))
        no_segment = schema.SubsegmentOffsets(0, [])
        program = schema.Program(EXECUTORCH_SCHEMA_VERSION, [plan], constants, subgraphs, [], no_segment)
        return bytes(serialize_pte_binary(PTEFile(program)))


def _ranked(value: Operand) -> Operand:
    """XNNPACK has no tensors of rank 0."""
    return value if value.shape else v.view(value, 1)


def _subgraph(inputs: Sequence[Sequence[Operand]], steps: Sequence[Operand], outputs: Sequence[Operand]) -> bytes:
    """Each of `inputs` lists the values that one argument stands for."""
    tensors, nodes, ids = [], [], {}

    def declare(value: Operand, flag: int = 0) -> int:
        index, shape = len(tensors), list(value.shape or (1,))
        external = index if flag else flags.XNN_INVALID_VALUE_ID
        tensor = xnn.XNNTensorValue(xnn.XNNDatatype.xnn_datatype_fp32, len(shape), shape, 0, external, flag, index)
        tensors.append(xnn.XValue(tensor))
        return index

    def read(value: Operand) -> int:
        if value not in ids:  # a view of an earlier step
            ids[value], shape = declare(value), list(value.shape or (1,))
            nodes.append(xnn.XNode(xnn.XNNStaticReshape(len(shape), shape, ids[value.root], ids[value], 0), 0))
        return ids[value]

    for alike in inputs:
        ids |= dict.fromkeys(alike, declare(alike[0], flags.XNN_VALUE_FLAG_EXTERNAL_INPUT))
    ids |= {each: declare(each, flags.XNN_VALUE_FLAG_EXTERNAL_OUTPUT) for each in outputs}
    for step in steps:
        sources, settings, kind = list(map(read, step.inputs)), dict(step.settings), getattr(xnn, step.op)
        if step not in ids:
            ids[step] = declare(step)
        limits = xnn.OutputMinMax(*settings.pop("limits")) if "limits" in settings else None
        slots = [field.name for field in dataclasses.fields(kind) if field.name.startswith("input")]
        wiring = dict.fromkeys(slots, flags.XNN_INVALID_VALUE_ID) | dict(zip(slots, sources, strict=False))
        nodes.append(xnn.XNode(kind(**{"flags": 0, **settings, **wiring}, output_id=ids[step]), 0, limits))
    count = len(inputs) + len(outputs)
    externals = list(range(len(inputs))), list(range(len(inputs), count))
    graph = xnn.XNNGraph("0", nodes, tensors, count, *externals, [xnn.ConstantDataOffset(0, 0)])
    return serialize_xnnpack_binary(graph, bytearray())
