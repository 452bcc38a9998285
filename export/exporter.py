"""From a model to a bundle."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Unpack

import numpy as np
import torch
from torch import nn

from ..core.bundle import TOKENIZER, TRUNK, Bundle, graph_member, is_bundle, write_bundle
from ..core.errors import UserError, check_known, install_hint
from ..core.files import PathLike
from ..core.manifest import Head, Manifest
from ..core.method.seeds import Floats
from ..core.outputs import check_output
from ..core.user_code import find_function
from ..edge_client.data.table import Table
from ..edge_client.engine.loading import ENGINES
from ..models import TASKS
from .calling import taking_rows
from .checking import Checker, example_batch
from .data_keywords import DataKeywords
from .finishing.finish import trained_model
from .graphs import make_graphs
from .onnx.memory import scratch_bytes
from .pretrained.above_trunk import without_trunk
from .pretrained.continuing import continued
from .pretrained.head import starting_point
from .pretrained.storing import stored
from .projection import calibration, layouts
from .projection.layer_inputs import uses
from .refusals import refusal
from .sample.rows import describe
from .tracing.joint_graph import joint_graph
from .tracing.pure_module import Loss, PureModel
from .user_model import build

_INT8_TRIAL_ROWS = 32


@contextmanager
def _seeded_on_one_thread(seed: int) -> Iterator[None]:
    """Export runs many small operators. On a busy machine, threads that wait for each other slow them tenfold."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)


def export(
    model: str | nn.Module,
    out: PathLike,
    *,
    data: PathLike | Table | None = None,
    loss: str | Loss | None = None,
    k: int | None = None,
    sweep: Sequence[int] | None = None,
    batch_rows: int | None = None,
    engines: Collection[str] | None = None,
    seed: int = 0,
    weight_bits: int | None = None,
    from_run: PathLike | None = None,
    solve_head: bool | None = None,
    int8: bool = True,
    **reading: Unpack[DataKeywords],
) -> Bundle:
    """The work of `edgemapo.export_model`, which describes the arguments."""
    check_output(Path(out), "a bundle", is_bundle)
    task = TASKS.get(model) if isinstance(model, str) else None
    batch_rows = (task.batch_rows if task else 32) if batch_rows is None else batch_rows
    if min(batch_rows, 1 if k is None else k, *(sweep or ())) < 1:
        raise UserError("k, sweep and batch_rows must be at least 1.")
    if weight_bits is not None and not 2 <= weight_bits <= 16:
        raise UserError(f"weight_bits is {weight_bits}. It must be from 2 to 16.")
    for engine in (engines := engines or ["onnx"]):
        check_known(engine, ENGINES, "an engine")
    if "executorch" in engines and not find_spec("executorch"):
        raise UserError(f"ExecuTorch is not installed. {install_hint('executorch')}")
    own_loss = find_function(loss, "loss") if isinstance(loss, str) else loss
    with _seeded_on_one_thread(seed), ExitStack() as stack:
        name, module = (type(model).__name__, model) if isinstance(model, nn.Module) else build(model)
        earlier = None if from_run is None else trained_model(from_run)
        known = task.rows if task else earlier.rows if earlier and data is None else None
        rows, sample = describe(module, data, known, loss=own_loss, earlier=earlier and earlier.bundle, **reading)
        knows = None
        if earlier:
            module, rows, knows = continued(module, rows, earlier, source=str(from_run))
            sample = sample and replace(sample, form=rows)
        x, y = example_batch(rows, batch_rows, sample)
        stack.enter_context(taking_rows(module, rows))
        try:
            start = starting_point(
                module, x, y, rows, solve_head=solve_head, knows=knows, can_tell=bool(sample) and not own_loss
            )
            traced = partial(_traced, module, keep_statistics=start.solves, cut="executorch" not in engines)
            pure_model = traced(x)
            if (slices := 1 if own_loss else pure_model.slices()) > 1:
                pure_model, y = traced(x[: len(x) // slices]), y[: len(x) // slices]
            joint = joint_graph(pure_model, y, rows, own_loss)
            first = Checker(pure_model, y, rows, own_loss).differentiate(pure_model.values)
            names = [tensor.name for tensor in pure_model.tensors]
            kinds = [
                "head" if name in start.head else use.kind
                for name, use in zip(names, uses(joint).values(), strict=False)
            ]
            head = Head(*map(names.index, start.head), knows=knows or ()) if start.solves else None
            steps = calibration.whitened_steps(first.loss.item(), rows, solves_head=start.solves)
            offered = layouts.offered(
                pure_model.tensors, calibration.spreads(pure_model), kinds, k=k, sweep=sweep, reach=steps.reach
            )
            graphs = make_graphs(pure_model, joint, y, rows, own_loss, offered, engines, head)
            frozen = stored(
                pure_model, example_batch(rows, _INT8_TRIAL_ROWS, sample)[0], try_int8=int8 and bool(sample)
            )
        except UserError:
            raise
        except Exception as error:
            raise refusal(module, x, error, engines, bool(own_loss)) from error
    manifest = Manifest(
        name=name,
        rows=rows,
        batch_rows=batch_rows,
        tensors=tuple(tensor for tensor in pure_model.tensors if tensor.role != "frozen"),
        layouts=offered,
        rates=calibration.rates(offered, first.gradients, classifies=bool(rows.choices), whitened_rate=steps.rate),
        noise_size=pure_model.noise_size,
        slices=slices,
        aliases=pure_model.aliases,
        counters=pure_model.counters,
        scratch_bytes={
            key.partition("/")[2]: scratch_bytes(graph) for key, graph in graphs.items() if key.startswith("onnx/")
        },
        class_shares=calibration.class_shares(sample, len(rows.classes)),
        frozen=frozen.frozen,
        features=pure_model.x.shape[1] if frozen.trunk else 0,
        head=head,
    )
    if frozen.trunk:
        graphs[graph_member("onnx", TRUNK)] = frozen.trunk
    if rows.text:
        graphs[TOKENIZER] = sample.tokenizer if sample else earlier.bundle.tokenizer() if earlier else b""
    Path(out).parent.mkdir(parents=True, exist_ok=True)
    write_bundle(Path(out), manifest, _on_the_grid(pure_model, manifest, weight_bits), graphs, frozen.arrays)
    return Bundle(out)


def _traced(module: nn.Module, x: torch.Tensor, *, keep_statistics: bool, cut: bool) -> PureModel:
    """A trunk runs only on ONNX Runtime, so it is not `cut` off for devices that may have another engine."""
    whole = PureModel(module, x, keep_statistics=keep_statistics)
    return without_trunk(whole) if cut and whole.tensors[-1].role == "frozen" else whole


def _on_the_grid(pure_model: PureModel, manifest: Manifest, bits: int | None) -> Floats:
    weights = np.concatenate([value.numpy().ravel() for value in pure_model.values[: len(manifest.tensors)]])
    for part in manifest.layouts["default"].parts:
        if grid := part.block.grid:
            own = weights[part.weights]
            if bits:
                grid *= max(1, round(float(np.abs(own).max()) / (2 ** (bits - 1) - 1) / grid))
            own[:] = np.rint(own / grid) * grid + 0.0  # adding 0 turns -0 into +0, as sums in another order would later
    return weights
