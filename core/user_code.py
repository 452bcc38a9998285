"""Loads a function or class from a file that the user names. No name from the network comes here."""

import runpy
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from .errors import UserError, check_known


def find_function(name: str, what: str, built_in: Collection[str] = (), *, kind: str = "function") -> Any:
    """What `file.py:function` names. A refusal offers the `built_in` names too."""
    file, _, function = name.rpartition(":")
    if not Path(file).is_file():
        others = f", or one of: {', '.join(built_in)}" if built_in else ""
        raise UserError(f"There is no {what} {name!r}. Give file.py:{kind}{others}.")
    folder = str(Path(file).resolve().parent)
    if folder not in sys.path:
        sys.path.append(folder)  # so that it can import its neighbours
    try:
        defined = runpy.run_path(file)
    except Exception as error:
        raise UserError(f"Running {file} failed with {error!r}. Check that it runs by itself.") from None
    check_known(function, [key for key in defined if callable(defined[key])], f"a {kind} in {file}")
    return defined[function]
