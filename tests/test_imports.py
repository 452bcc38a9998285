"""Imports run one way, down the list in docs/reference/modules.md."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

from support.paths import ROOT

# A folder may import only from those after it. The public API, in the root's __init__.py, lies just below cli.
LAYERS = ("cli", "simulation", "flashing", "export", "models", "aggregator", "edge_client", "core")
NOT_INSTALLED = {"tests", "benchmarks"}


def imported_names(source, package):
    """(line, dotted name) for each import in `source`, including those inside functions."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ((node.lineno, f"{module}.{alias.name}") for alias in node.names)


def upward_imports(source, path):
    """What the file at `path`, relative to the root, imports from a higher folder or from the public API."""
    allowed = LAYERS[LAYERS.index(path.parts[0]) :]
    found = []
    for line, name in imported_names(source, ".".join(["edgemapo", *path.parent.parts])):
        top, _, rest = name.partition(".")
        if top == "edgemapo" and rest.partition(".")[0] not in allowed:
            found.append(f"{path}:{line} imports {name}")
    return found


@pytest.mark.parametrize("layer", LAYERS[1:])
def test_a_folder_imports_only_from_those_below_it(layer):
    files = [file for file in (ROOT / layer).rglob("*.py") if "node_modules" not in file.parts]
    assert files
    assert [each for file in files for each in upward_imports(file.read_text(), file.relative_to(ROOT))] == []


def test_the_public_api_does_not_import_the_commands():
    names = [name for _, name in imported_names((ROOT / "__init__.py").read_text(), "edgemapo")]
    assert any(name.startswith("edgemapo.simulation.") for name in names)
    assert [name for name in names if name.startswith("edgemapo.cli")] == []


def test_every_top_level_package_has_a_place_in_the_order():
    assert {file.parent.name for file in ROOT.glob("*/__init__.py")} - NOT_INSTALLED == set(LAYERS)


@pytest.mark.parametrize(
    ("source", "upward"),
    [
        ("from ...cli.app import app", True),
        ("from ... import export", True),
        ("from ... import simulate", True),
        ("import edgemapo.models.text", True),
        ("import edgemapo", True),
        ("def later():\n    from edgemapo.flashing import kit", True),
        ("from ...core.errors import UserError", False),
        ("from ..settings import Settings", False),
        ("from . import models", False),
        ("import numpy", False),
    ],
)
def test_each_way_of_writing_an_import_is_judged(source, upward):
    assert bool(upward_imports(source, Path("aggregator/rounds/course.py"))) == upward
