"""`edgemapo finish`."""

from pathlib import Path
from typing import Annotated

import typer

from ..core.errors import UserError


def finish(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.")],
    out: Annotated[Path, typer.Option(metavar="PATH", help="A .safetensors, .onnx or .pte file, or a folder for all.")],
    model: Annotated[str | None, typer.Option(help="The file.py:function that was exported. A .pte needs it.")] = None,
    pte_rows: Annotated[int, typer.Option(help="Rows in the batch that a .pte file takes.")] = 1,
) -> None:
    """Write the trained model as safetensors, ONNX or ExecuTorch."""
    from .finish import finish

    try:
        paths = finish(run, out, model=model, pte_rows=pte_rows)
    except ModuleNotFoundError as error:
        raise UserError(f"Finishing needs {error.name}. In edgemapo's folder, run: pip install '.[export]'") from None
    for path in paths:
        print(f"Wrote {path}.")
