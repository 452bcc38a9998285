"""The public way to export. It imports PyTorch only when called, so a plain install can import and inspect it."""

from __future__ import annotations  # so that help() and inspect need no PyTorch

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Unpack

from ..core.bundle import Bundle
from ..core.errors import UserError, install_hint
from ..core.files import PathLike
from ..edge_client.data.table import Table
from .data_keywords import DataKeywords

if TYPE_CHECKING:
    from torch import nn

    from .tracing.pure_module import Loss


def export_model(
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
    """Write the bundle of `model`: a module, a built-in name, or `file.py:function`. It needs the `export` extra.

    `data` is a sample of the devices' rows, which a built-in model can do without; `reading` says how to read it.
    `loss(output, y)` replaces cross-entropy or squared error. B has about `k` numbers, and `sweep` lists other
    sizes to offer, for `profile` and `experiment`. ONNX graphs are always made, since the aggregator runs them.
    `weight_bits` rounds the initial weights, which shrinks the bundle. It suits random ones, and harms pretrained ones.
    `from_run` starts from that run's last model. `solve_head` says whether the first round solves the last layer in
    closed form; by default it does if that layer is new and the rest is trained. `int8=False` keeps a trunk exact.
    """
    try:
        from .exporter import export
    except ModuleNotFoundError as error:
        raise UserError(f"Exporting needs {error.name}. {install_hint('export')}") from None
    return export(
        model,
        out,
        data=data,
        loss=loss,
        k=k,
        sweep=sweep,
        batch_rows=batch_rows,
        engines=engines,
        seed=seed,
        weight_bits=weight_bits,
        from_run=from_run,
        solve_head=solve_head,
        int8=int8,
        **reading,
    )
