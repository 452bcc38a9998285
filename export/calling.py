"""Lets export call any module with one tensor and get one back. Its state keeps the names that it has."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ..core.rows import Input, Rows
from .log_mel import FrontEnd

_BESIDE_TOKENS = ("attention_mask", "token_type_ids")


def parameters(module: nn.Module) -> dict[str, bool]:
    """The names of what `forward` takes, each with whether it must be given. The first always must.

    A wrapper that takes only `*args, **kwargs`, as some of peft's do, takes what the module within it does.
    """
    for layer in module.modules():
        taken = inspect.signature(layer.forward).parameters.values()
        if named := [each for each in taken if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]:
            found = {each.name: each is named[0] or each.default is each.empty for each in named}
            if "input_ids" in found and any(each.kind == each.VAR_KEYWORD for each in taken):
                found |= {name: False for name in _BESIDE_TOKENS if name not in found}
            return found
    return {}


def _typed(values: Tensor, wanted: Input) -> Tensor:
    if wanted.tokens:  # real rows have been checked, but export and `profile` also run made-up ones
        values = values.clamp(0, wanted.tokens - 1)
    return values.to(getattr(torch, wanted.dtype))


def _scores(_module: nn.Module, _given: Any, output: Any) -> Any:
    if isinstance(output, Mapping) and "logits" in output:
        return output["logits"]
    return getattr(output, "logits", output)


@contextmanager
def taking_rows(module: nn.Module, rows: Rows) -> Iterator[None]:
    """Meanwhile, `module(x)` takes a batch of `rows`, and gives only the scores of an output with `.logits`."""

    def by_name(_module: nn.Module, given: tuple[Tensor], _keywords: Any) -> tuple[tuple[()], dict[str, Tensor]]:
        named = rows.by_input(given[0])
        return (), {each.name: _typed(named[each.name], each) for each in rows.inputs}

    with ExitStack() as hooks:
        if rows.sound:
            front_end = FrontEnd(rows.sound)
            hooks.enter_context(module.register_forward_pre_hook(lambda _, given: front_end(given[0]), prepend=True))
        hooks.enter_context(module.register_forward_hook(_scores))
        if rows.inputs:
            hooks.enter_context(module.register_forward_pre_hook(by_name, prepend=True, with_kwargs=True))
        yield
