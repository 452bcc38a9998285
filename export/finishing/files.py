"""From trained weights to files that need no edgemapo. Each is checked against the bundle before any is written."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy

from ...core.errors import UserError
from ...core.files import write_file
from ...core.method import replay, seeds
from ...edge_client.data.table import Array
from ...edge_client.engine.loading import open_graph
from ...edge_client.predict import Predictor

SUFFIXES = (".safetensors", ".onnx", ".pte")
FORMAT = 1
_MAX_GRAPH_WEIGHT_BYTES = 2_000_000_000  # protobuf and flatbuffers end at 2 GiB
_TOLERANCE = 1e-3  # of the largest output
_INT8_TOLERANCE = 0.1  # for the module, which does not round the inputs of int8 layers as devices do


def state_dict(trained: Predictor) -> dict[str, Array]:
    """Every name that the module's own `state_dict` has, with tied tensors under each of theirs."""
    manifest = trained.bundle.manifest
    named = {tensor.name: view for tensor, view in zip(manifest.tensors, manifest.views(trained.weights), strict=True)}
    named |= {tensor.name: trained.bundle.frozen_values(tensor) for tensor in manifest.frozen}
    named |= {alias: named[name] for alias, name in manifest.aliases.items()}
    return named | {name: np.array(count, np.int64) for name, count in manifest.counters.items()}


def description(trained: Predictor) -> str:
    """What each file says of itself, as JSON."""
    name, digest = trained.bundle.manifest.name, replay.digest(trained.weights).hex()
    facts = {"format": FORMAT, "model": name, "round": trained.round, "model_digest": digest}
    return json.dumps(facts | dataclasses.asdict(trained.rows))


def write_files(trained: Predictor, paths: Mapping[str, Path], model: object = None, pte_rows: int = 1) -> None:
    """`paths` is keyed by suffix. `model` is as `export` takes it, and only a .pte file needs it."""
    if not np.isfinite(trained.weights).all():
        raise UserError("The trained weights hold NaN or infinity. Train again with a lower --rate.")
    frozen_bytes = 4 * sum(tensor.size for tensor in trained.bundle.manifest.frozen)
    if paths.keys() - {".safetensors"} and trained.weights.nbytes + frozen_bytes > _MAX_GRAPH_WEIGHT_BYTES:
        raise UserError("ONNX and ExecuTorch files hold at most 2 GB of weights. Ask for a .safetensors file.")
    state, about, contents = state_dict(trained), description(trained), {}
    if model is not None:
        from . import torch_files

        fix = "Give the model that was exported, as --model."
        module = torch_files.loaded(model, state, fix=fix)
        whole = torch_files.Scaled(module, trained.rows).eval()
        _check(trained, whole.predict, 2, "The module", fix)
        if ".pte" in paths:
            contents[".pte"] = pte = torch_files.to_pte(whole, list(_probe(trained, pte_rows).values()), about)
            fix = "Use the .onnx or .safetensors file instead."
            _check(trained, lambda *x: torch_files.run_pte(pte, x), pte_rows, "The ExecuTorch file", fix)
    if ".onnx" in paths:
        from .onnx_file import to_onnx

        contents[".onnx"] = onnx = to_onnx(trained, about)
        _check(
            trained,
            lambda *x: open_graph(onnx, "onnx")(x)[0],
            3,
            "The ONNX file",
            "Use the .safetensors file instead.",
        )
    if ".safetensors" in paths:
        contents[".safetensors"] = safetensors.numpy.save(state, {"format": "pt", "edgemapo": about})
    for suffix, path in paths.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file(path, contents[suffix])


def _probe(trained: Predictor, count: int) -> dict[str, Array]:
    """Made-up rows, in the range of the real ones, by the name of each input."""
    rows = trained.rows
    x = seeds.uniform(count * int(np.prod(rows.shape)), "finish").reshape(count, *rows.shape)
    if rows.inputs:  # a whole number that is no token may be a mask or a length, so it is 1
        named = rows.by_input(x)
        return {
            each.name: (named[each.name] * (each.tokens or 1) + (each.dtype != "float32" and not each.tokens)).astype(
                each.dtype
            )
            for each in rows.inputs
        }
    if rows.dtype == "int64":
        return {"x": (x * (rows.tokens or 2)).astype(np.int64)}
    if rows.mean and rows.divided != "all":  # the files take pixels from 0 to 1
        x = (2 * x - 1) * np.reshape(rows.std, rows.scaling_shape) + np.reshape(rows.mean, rows.scaling_shape)
    return {"x": x.astype(np.float32)}


def _check(trained: Predictor, predict: Callable[..., Array], count: int, what: str, fix: str) -> None:
    given = _probe(trained, count)
    expected, found = trained(**given), predict(*given.values())
    tolerance = _INT8_TOLERANCE if any(tensor.int8 for tensor in trained.bundle.manifest.frozen) else _TOLERANCE
    scale = max(1.0, float(np.abs(expected).max()))
    if found.size != expected.size or not np.abs(found.ravel() - expected.ravel()).max() <= tolerance * scale:
        raise UserError(f"{what} does not predict as the trained model does, so nothing was written. {fix}")
