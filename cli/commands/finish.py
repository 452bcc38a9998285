"""The `finish` command."""

from pathlib import Path
from typing import Annotated

import typer

from ..options import RunPath


def finish(
    run: RunPath,
    out: Annotated[Path, typer.Option(metavar="PATH", help="A .safetensors, .onnx or .pte file, or a folder for all.")],
    model: Annotated[str | None, typer.Option(help="The file.py:function that was exported. A .pte needs it.")] = None,
    round: Annotated[str, typer.Option(help="Whose model: last, best, or a recent round's number.")] = "last",
    pte_rows: Annotated[int, typer.Option(help="Rows in the batch that a .pte file takes.")] = 1,
) -> None:
    """Write the trained model as safetensors, ONNX or ExecuTorch."""
    from ... import finish

    for path in finish(run, out, model=model, round=round, pte_rows=pte_rows):
        print(f"Wrote {path}.")
