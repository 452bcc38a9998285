"""From a model to a bundle."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from ..core.bundle import INFERENCE, PLAIN_SGD, Bundle, Manifest, Tensor, graph_member, kind_of, write_bundle
from ..core.errors import UserError
from ..core.files import PathLike
from ..edge_client.data import Table
from ..models import TASKS
from . import layouts
from .onnx_graph import UnknownOperatorError, to_onnx
from .onnx_memory import scratch_bytes
from .sample import describe
from .tracing import inference_graph, plain_sgd_graph, training_graph
from .user_model import build

_RATE = 0.1


def export(
    model: str | nn.Module,
    out: PathLike,
    *,
    data: PathLike | Table | None = None,
    k: int | None = None,
    sweep: Sequence[int] | None = None,
    batch_rows: int = 32,
    seed: int = 0,
) -> Bundle:
    """Write the bundle of `model`: a module, a built-in name, or `file.py:function`.

    `data` is a sample of the devices' rows, which a built-in model can do without. B has about `k` numbers.
    `sweep` lists other sizes of B to offer, for `profile` and `experiment`.
    """
    if min(batch_rows, 1 if k is None else k, *(sweep or ())) < 1:
        raise UserError("k, sweep and batch_rows must be at least 1.")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        name, module = (type(model).__name__, model) if isinstance(model, nn.Module) else build(model)
    rows, _ = describe(module, data, TASKS[model].rows if isinstance(model, str) and model in TASKS else None)
    named = sorted(module.named_parameters(), key=lambda pair: not pair[1].requires_grad)
    tensors = tuple(Tensor(n, tuple(p.shape), "trained" if p.requires_grad else "frozen") for n, p in named)
    offered = layouts.offered(tensors, k, sweep)
    rates = {key: _RATE / (each.blocks[0].s ** 0.5 if kind_of(key) == "paper" else 1) for key, each in offered.items()}
    manifest = Manifest(name, rows, batch_rows, tensors, offered, rates)
    weights = np.concatenate([parameter.detach().float().numpy().ravel() for _, parameter in named])
    for part in offered["default"].parts:
        if grid := part.block.grid:  # adding 0 turns -0 into +0, which sums in another order would do later
            weights[part.weights] = np.rint(weights[part.weights] / grid) * grid + 0.0
    values = [torch.from_numpy(view) for view in manifest.views(weights)]
    names = [f"w{index}" for index in range(len(tensors))]
    try:
        graphs = {
            INFERENCE: to_onnx(inference_graph(module, manifest, values), [*names, "x", "y"], ["losses", "output"])
        }
        for key, layout in offered.items():
            traced = training_graph(module, manifest, layout, values)
            graphs[key] = to_onnx(traced, [*names, "a", "b", "x", "y", "mask"], ["loss", "gradient"])
        moved = {f"new{index}": names[index] for index, tensor in enumerate(tensors) if tensor.role != "frozen"}
        traced = plain_sgd_graph(module, manifest, values)
        graphs[PLAIN_SGD] = to_onnx(traced, [*names, "rate", "x", "y", "mask"], list(moved), overwrites=moved)
    except UnknownOperatorError as error:
        raise UserError(f"The model uses {error}, which cannot be exported. Replace that layer.") from None
    manifest = replace(manifest, scratch_bytes={key: scratch_bytes(graph) for key, graph in graphs.items()})
    Path(out).parent.mkdir(parents=True, exist_ok=True)
    write_bundle(Path(out), manifest, weights, {graph_member("onnx", key): graph for key, graph in graphs.items()})
    return Bundle(out)
