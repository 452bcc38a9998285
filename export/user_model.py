"""Finds the module that a name stands for."""

import runpy
import sys
from pathlib import Path

from torch import nn

from ..core.errors import UserError
from ..models import TASKS


def build(model: str) -> tuple[str, nn.Module]:
    """A short name and the module, from a built-in name or `file.py:function`."""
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
