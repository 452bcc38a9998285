"""The trunk's graph, and the frozen tensors as a bundle holds them."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from ...core.bundle import TRUNK, Bundle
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
_MOST_INT8_ERROR = 0.1  # of how much the features of different rows differ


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
    expected = model.features(x).numpy()
    if try_int8 and (names := int8.suitable(graph, frozen)):
        small = _with_arrays([replace(tensor, int8=tensor.name in names) for tensor in frozen], values, graph)
        error = _error(small, x, expected) / max(1e-30, float(np.linalg.norm(expected - expected.mean(axis=0))))
        if error <= _MOST_INT8_ERROR:
            log.info("The trunk runs in int8, which changes the sample's features by %.1f%%.", 100 * error)
            return small
        log.info("The trunk stays in float32, since int8 would change the sample's features by %.0f%%.", 100 * error)
    plain = _with_arrays(frozen, values, graph)
    if not _error(plain, x, expected) <= _MOST_ERROR * np.linalg.norm(expected):
        raise NotImplementedError("frozen layers whose output differs from PyTorch's")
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


def _with_arrays(frozen: list[Frozen], values: Mapping[str, Array], graph: onnx.ModelProto | None = None) -> Stored:
    arrays = {}
    for tensor in frozen:
        value = values[tensor.name]
        arrays |= zip(tensor.members, int8.quantised(value) if tensor.int8 else [value], strict=True)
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
    model.opset_import.add(domain=int8.DOMAIN, version=1)
    return model.SerializeToString()


def float_trunk(bundle: Bundle) -> onnx.GraphProto:
    """The bundle's trunk with its weights inside, and with no operator that only ONNX Runtime has."""
    graph = onnx.load_from_string(bundle.graph("onnx", TRUNK)).graph
    read = {name: tensor for tensor in bundle.manifest.frozen if tensor.in_trunk for name in tensor.members}
    weights = {each.name: each for each in graph.initializer if each.name not in read}
    for node in graph.node:
        if node.domain == int8.DOMAIN:
            x, name = node.input[:2]
            weights[f"{name}/float"] = numpy_helper.from_array(bundle.frozen_values(read[name]), f"{name}/float")
            node.CopyFrom(helper.make_node("Gemm", [x, f"{name}/float"], list(node.output), transB=1))
        for name in read.keys() & node.input:
            weights[name] = numpy_helper.from_array(bundle.stored(read[name])[name], name)
    return helper.make_graph(graph.node, graph.name, graph.input, graph.output, list(weights.values()))


def _error(trial: Stored, x: torch.Tensor, expected: Array) -> float:
    names = (name for tensor in trial.frozen if tensor.in_trunk for name in tensor.members)
    graph = TrunkGraph(trial.trunk, {name: trial.arrays[name] for name in names})
    return float(np.linalg.norm(np.concatenate([graph([row[None]])[0] for row in x.numpy()]) - expected))
