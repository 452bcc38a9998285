"""Running a bundle's graphs. A runtime is imported only when it is chosen, since each costs resident memory."""

import importlib
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Protocol

from ...core.bundle import Bundle, graph_member
from ...core.errors import UserError, check_known, install_hint
from ...core.notices import notice
from ..data.table import Array

_ADAPTERS = {"onnx": ("onnx", "OnnxGraph"), "executorch": ("executorch", "ExecuTorchGraph")}
ENGINES = tuple(_ADAPTERS)


class Graph(Protocol):
    def __call__(self, inputs: Sequence[Array]) -> Sequence[Array]: ...


def load_engine(engine: str) -> Callable[[bytes, int], Graph]:
    check_known(engine, ENGINES, "an engine")
    module, adapter = _ADAPTERS[engine]
    try:
        return getattr(importlib.import_module(f".{module}", __package__), adapter)
    except ImportError as error:
        fix = f"Flash again with --set engine={engine}."
        if engine == "executorch" and find_spec("pip"):  # a kit has no pip
            fix += f" Not running from a kit? {install_hint('executorch')}"
        raise UserError(f"The engine {engine} does not load: {error}. {fix}") from None


def open_graph(content: bytes, engine: str, threads: int = 1) -> Graph:
    return load_engine(engine)(content, threads)


def check_graph(bundle: Bundle, name: str, engine: str) -> None:
    check_known(engine, ENGINES, "an engine")
    if graph_member(engine, name) not in bundle.manifest.sha256:
        fix = f"Export it with --engine {engine} and use a preset's layout, or give this device another engine."
        raise UserError(f"The bundle has no {name} graph for the engine {engine}. {fix}", notice=notice("no graph"))


def load_graph(bundle: Bundle, name: str, threads: int = 1, engine: str = "onnx") -> Graph:
    check_graph(bundle, name, engine)
    return open_graph(bundle.graph(engine, name), engine, threads)
