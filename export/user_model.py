"""Finds the module that a name stands for."""

from pathlib import Path

from torch import nn

from ..core.errors import UserError
from ..core.user_code import find_function
from ..models import TASKS


def build(model: str) -> tuple[str, nn.Module]:
    """A short name and the module, from a built-in name or `file.py:function`."""
    if model in TASKS:
        return model, TASKS[model].build()
    function = find_function(model, "model", TASKS)
    try:
        module = function()
    except Exception as error:
        raise UserError(f"Calling {model} failed with {error!r}. It must need no arguments.") from None
    if not isinstance(module, nn.Module):
        raise UserError(f"{model} returned {type(module).__name__}. It must return an nn.Module.")
    return Path(model).name.replace(".py:", "."), module
