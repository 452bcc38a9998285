"""From a model to a bundle."""

import runpy
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

from ..core.bundle import INFERENCE, Bundle, Manifest, Rows, Tensor, graph_member, write_bundle
from ..core.errors import UserError
from ..core.files import PathLike
from ..edge_client.data import Table, as_text, prepare, read_table
from ..models import TASKS
from . import layouts
from .onnx_graph import UnknownOperatorError, to_onnx
from .tracing import inference_graph, training_graph

_RATE = 0.1


def export(
    model: str | nn.Module,
    out: PathLike,
    *,
    data: PathLike | Table | None = None,
    k: int | None = None,
    batch_rows: int = 32,
    seed: int = 0,
) -> Bundle:
    """Write the bundle of `model`: a module, a built-in name, or `file.py:function`.

    `data` is a sample of the devices' rows, which a built-in model can do without. B has about `k` numbers.
    """
    if batch_rows < 1 or (k is not None and k < 1):
        raise UserError("k and batch_rows must be at least 1.")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        name, module = (type(model).__name__, model) if isinstance(model, nn.Module) else _build(model)
    rows = _rows(model, module, read_table(data) if data else None)
    named = sorted(module.named_parameters(), key=lambda pair: not pair[1].requires_grad)
    tensors = tuple(Tensor(n, tuple(p.shape), "trained" if p.requires_grad else "frozen") for n, p in named)
    k = k or layouts.default_k(tensors)
    offered = {
        "default": layouts.per_tensor(tensors, k),
        "paper": layouts.flat(tensors, k),
        "fedavg": layouts.dense(tensors),
    }
    rates = {key: _RATE for key in offered} | {"paper": _RATE / offered["paper"].blocks[0].s ** 0.5}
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
    except UnknownOperatorError as error:
        raise UserError(f"The model uses {error}, which cannot be exported. Replace that layer.") from None
    Path(out).parent.mkdir(parents=True, exist_ok=True)
    write_bundle(Path(out), manifest, weights, {graph_member("onnx", key): graph for key, graph in graphs.items()})
    return Bundle(out)


def _build(model: str) -> tuple[str, nn.Module]:
    if model in TASKS:
        return model, TASKS[model].build()
    file, _, function = model.rpartition(":")
    if not Path(file).is_file():
        raise UserError(f"There is no model {model!r}. Give file.py:function, or one of: {', '.join(TASKS)}.")
    sys.path.insert(0, str(Path(file).parent))  # as `python file.py` would, so that it can import its neighbours
    try:
        module = runpy.run_path(file)[function]()
    except Exception as error:
        raise UserError(f"Calling {function}() from {file} failed with {error!r}. Check that it runs.") from None
    finally:
        del sys.path[0]
    if not isinstance(module, nn.Module):
        raise UserError(f"{model} returned {type(module).__name__}. It must return an nn.Module.")
    return function, module


def _rows(model: str | nn.Module, module: nn.Module, table: Table | None) -> Rows:
    if isinstance(model, str) and model in TASKS:
        rows = Rows(TASKS[model].shape, TASKS[model].classes)
    elif table is None:
        raise UserError("Export needs to see what the model takes. Give --data, with some rows as devices hold them.")
    else:
        with torch.no_grad():
            count = module.eval()(torch.zeros(2, *table.x.shape[1:])).shape[-1]
        labels = np.unique(table.y) if table.y.dtype.kind in "US" else np.arange(count)
        rows = Rows(table.x.shape[1:], tuple(as_text(labels)))
    if table:
        prepare(table, rows)
    return rows
