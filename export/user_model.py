"""Finds the module that a name stands for."""

import runpy
import sys
from pathlib import Path
from typing import Any

from torch import nn

from ..core.errors import UserError, check_known
from ..models import TASKS

_BUILT_IN = f", or one of: {', '.join(TASKS)}"


def find_function(name: str, what: str) -> Any:
    """What `file.py:function` names."""
    file, _, function = name.rpartition(":")
    if not Path(file).is_file():
        raise UserError(f"There is no {what} {name!r}. Give file.py:function{_BUILT_IN * (what == 'model')}.")
    folder = str(Path(file).resolve().parent)
    if folder not in sys.path:
        sys.path.append(folder)  # so that it can import its neighbours
    try:
        defined = runpy.run_path(file)
    except Exception as error:
        raise UserError(f"Running {file} failed with {error!r}. Check that it runs by itself.") from None
    check_known(function, [key for key in defined if callable(defined[key])], f"a function in {file}")
    return defined[function]


def build(model: str) -> tuple[str, nn.Module]:
    """A short name and the module, from a built-in name or `file.py:function`."""
    if model in TASKS:
        return model, TASKS[model].build()
    function = find_function(model, "model")
    try:
        module = function()
    except Exception as error:
        raise UserError(f"Calling {model} failed with {error!r}. It must need no arguments.") from None
    if not isinstance(module, nn.Module):
        raise UserError(f"{model} returned {type(module).__name__}. It must return an nn.Module.")
    return Path(model).name.replace(".py:", "."), module
