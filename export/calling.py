"""Lets export call any module with one tensor and get one back. Its state keeps the names that it has."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch import nn

from ..core.rows import Rows


def _scores(_module: nn.Module, _given: Any, output: Any) -> Any:
    if isinstance(output, Mapping) and "logits" in output:
        return output["logits"]
    return getattr(output, "logits", output)


@contextmanager
def taking_rows(module: nn.Module, rows: Rows) -> Iterator[None]:
    """Meanwhile, `module(x)` takes a batch of `rows`, and gives only the scores of an output with `.logits`."""
    with module.register_forward_hook(_scores):
        yield
