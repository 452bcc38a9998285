"""Finds the module that a name stands for."""

from pathlib import Path
from typing import NamedTuple

from torch import nn

from ..core.errors import UserError
from ..core.user_code import find_function
from ..models import TASKS


class NamedModule(NamedTuple):
    name: str
    module: nn.Module


def build(model: str) -> NamedModule:
    """A short name and the module, from a built-in name or `file.py:function`."""
    if model in TASKS:
        return NamedModule(name=model, module=TASKS[model].build())
    function = find_function(model, "model", TASKS)
    try:
        module = function()
    except Exception as error:
        raise UserError(f"Calling {model} failed with {error!r}. It must need no arguments.") from None
    if not isinstance(module, nn.Module):
        raise UserError(f"{model} returned {type(module).__name__}. It must return an nn.Module.")
    return NamedModule(name=Path(model).name.replace(".py:", "."), module=module)
