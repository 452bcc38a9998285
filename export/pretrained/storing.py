"""The trunk's graph, and the frozen tensors as a bundle holds them."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnx
import torch
from onnx import helper

from ...core.manifest import Frozen
from ...edge_client.data.table import Array
from ...edge_client.engine.onnx import TrunkGraph
from ..onnx.graph import to_onnx
from ..projection.splicing import inputs_of
from ..tracing.pure_module import PureModel
from ..tracing.recording import trace
from . import int8
from .above_trunk import AboveTrunk

log = logging.getLogger(__name__)

_LEAST_APART = 4096  # a smaller tensor is written into the graph, so that arithmetic on it is done here
_MOST_ERROR = 1e-3  # of the features' length
_MOST_INT8_ERROR = 0.15  # of how much the features of different rows differ


class Stored(NamedTuple):
    """`arrays` are by `Frozen.members`. `trunk` is empty if there is none."""

    frozen: tuple[Frozen, ...]
    arrays: dict[str, Array]
    trunk: bytes = b""


def stored(model: PureModel, x: torch.Tensor, *, try_int8: bool) -> Stored:
    """With `try_int8`, the trunk's matrices get 8 bits a weight, if that hardly changes the features of rows `x`."""
    whole = model.whole if isinstance(model, AboveTrunk) else model
    inputs = {tensor.name for tensor in model.tensors}
    parameters = dict(whole.module.named_parameters())
    values = {tensor.name: value.numpy() for tensor, value in zip(whole.tensors, whole.values, strict=True)}
    frozen = [
        Frozen(tensor.name, tensor.shape, is_parameter=tensor.name in parameters, is_input=tensor.name in inputs)
        for tensor in whole.tensors
        if tensor.role == "frozen"
    ]
    if not isinstance(model, AboveTrunk):
        return _with_arrays(frozen, values)
    graph = _trunk_graph(model)
    frozen = [replace(tensor, in_trunk=tensor.name in {each.name for each in graph.graph.input}) for tensor in frozen]
    plain, expected = _with_arrays(frozen, values, graph), model.features(x).numpy()
    if not np.linalg.norm(_outputs(plain, x)[0] - expected) <= _MOST_ERROR * np.linalg.norm(expected):
        raise NotImplementedError("frozen layers whose output differs from PyTorch's")
    if not (try_int8 and (names := int8.suitable(graph, frozen))):
        return plain
    half = len(x) // 2  # of the rows set the scales, and the others judge them
    squares = _input_squares(plain, graph, names, x[:half])
    small = _with_arrays([replace(each, int8=each.name in names) for each in frozen], values, graph, squares)
    differences = np.linalg.norm((expected - expected.mean(axis=0))[half:])
    error = np.linalg.norm(_outputs(small, x[half:])[0] - expected[half:]) / max(differences, 1e-30)
    if error <= _MOST_INT8_ERROR:
        log.debug("In int8, the trunk's features change by %.1f%% of how much rows differ.", 100 * error)
        return small
    log.warning(
        "The trunk stays in float32. In int8 its features change by %.0f%% of how much rows differ.", 100 * error
    )
    return plain


def _trunk_graph(model: AboveTrunk) -> onnx.ModelProto:
    """(each large matrix or kernel that it reads, x) -> features."""
    whole = model.whole
    large = {
        place: tensor.name
        for place, (tensor, node) in enumerate(zip(whole.tensors, inputs_of(model.trunk), strict=False))
        if node.users and tensor.size >= _LEAST_APART and tensor.shape[0] > 1
    }

    def features(*inputs: torch.Tensor) -> list[torch.Tensor]:
        given = dict(zip(large, inputs, strict=False))
        return model.trunk(*(given.get(place, value) for place, value in enumerate(whole.values)), inputs[-1])

    traced = trace(features, *(whole.values[place] for place in large), whole.x[:1].clone())
    traced.graph.eliminate_dead_code()
    return onnx.load_from_string(to_onnx(traced, [*large.values(), "row"], ["features"]))


def _with_arrays(
    frozen: list[Frozen],
    values: Mapping[str, Array],
    graph: onnx.ModelProto | None = None,
    squares: Mapping[str, Array] | None = None,
) -> Stored:
    arrays = {}
    for tensor in frozen:
        value = values[tensor.name]
        held = int8.quantised(value, (squares or {}).get(tensor.name)) if tensor.int8 else [value]
        arrays |= zip(tensor.members, held, strict=True)
    return Stored(tuple(frozen), arrays, _reading_members(graph, frozen) if graph else b"")


def _reading_members(source: onnx.ModelProto, frozen: list[Frozen]) -> bytes:
    """The graph with x as its one input. Its weights are external data, named as the bundle's members."""
    read = {tensor.name: tensor for tensor in frozen if tensor.in_trunk}
    model = onnx.ModelProto()
    model.CopyFrom(source)
    graph = model.graph
    del graph.input[:-1], graph.node[:]
    for original in source.graph.node:
        if tensor := next((read[name] for name in original.input if name in read and read[name].int8), None):
            graph.node.extend(int8.nodes(original, tensor))
        else:
            graph.node.append(original)
        graph.node[-1].input[:] = [
            next(iter(read[name].members)) if name in read else name for name in graph.node[-1].input
        ]
    for tensor in read.values():
        for name, (dtype, shape) in tensor.members.items():
            weights = graph.initializer.add(name=name, dims=shape, data_location=onnx.TensorProto.EXTERNAL)
            weights.data_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            weights.external_data.add(key="location", value=name)
    return model.SerializeToString()


def _input_squares(plain: Stored, graph: onnx.ModelProto, names: set[str], x: torch.Tensor) -> dict[str, Array]:
    """How large the square of each input of those Linear layers is, by the name of the layer's weights."""
    inputs = {node.input[1]: node.input[0] for node in graph.graph.node if node.op_type == "Gemm"}
    layers, watching = sorted(names & inputs.keys()), onnx.load_from_string(plain.trunk)
    for name in layers:
        watching.graph.node.append(helper.make_node("Mul", [inputs[name]] * 2, [f"squares/{name}"]))
        watching.graph.node.append(helper.make_node("Einsum", [f"squares/{name}"], [f"sums/{name}"], equation="ij->j"))
        watching.graph.output.append(helper.make_empty_tensor_value_info(f"sums/{name}"))
    _, *sums = _outputs(plain._replace(trunk=watching.SerializeToString()), x)
    return {name: each.reshape(len(x), -1).mean(axis=0) for name, each in zip(layers, sums, strict=True)}


def _outputs(trial: Stored, x: torch.Tensor) -> list[Array]:
    """Each output of the trunk, for all the rows."""
    names = (name for tensor in trial.frozen if tensor.in_trunk for name in tensor.members)
    graph = TrunkGraph(trial.trunk, {name: trial.arrays[name] for name in names})
    return [np.concatenate(each) for each in zip(*(graph([row[None]]) for row in x.numpy()), strict=True)]
