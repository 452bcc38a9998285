"""The names at the top of the package, on a workstation and in a kit."""

import ast
import importlib.metadata
import subprocess
import sys

import pytest

import edgemapo
from edgemapo.flashing.kit import _code
from support.paths import ROOT

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None\n"


def python(code, *options, cwd=None):
    return subprocess.run([sys.executable, *options, "-c", code], capture_output=True, text=True, cwd=cwd)


def test_editors_see_the_names_that_python_finds():
    (for_editors,) = (node for node in ast.parse((ROOT / "__init__.py").read_text()).body if isinstance(node, ast.If))
    imported = {alias.name: statement.module for statement in for_editors.body for alias in statement.names}
    assert imported == edgemapo._MODULES
    assert {*edgemapo.__all__} == {*imported, "__version__"} <= {*dir(edgemapo)}
    assert [getattr(edgemapo, name).__name__ for name in imported] == list(imported)


def test_the_version_is_the_packages():
    assert edgemapo.__version__ == importlib.metadata.version("edgemapo")


def test_a_misspelt_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="simulated"):
        edgemapo.simulated  # noqa: B018


def test_importing_loads_no_library():
    code = "import sys; before = {*sys.modules}; import edgemapo; print(*sorted(sys.modules.keys() - before))"
    loaded = python(code, "-P").stdout.split()
    assert [name for name in loaded if name.split(".")[0] not in sys.stdlib_module_names] == [
        "edgemapo",
        "edgemapo.core",
    ]


@pytest.mark.slow
def test_every_name_imports_without_pytorch_and_export_says_what_to_install(tmp_path):
    code = "from edgemapo import *\ntry: export_model('motion', 'b')\nexcept UserError as error: print(error)"
    result = python(WITHOUT_TORCH + code, "-P", cwd=tmp_path)
    assert "needs torch" in result.stdout and "[export]" in result.stdout, result.stderr


def test_a_kit_has_the_devices_names_and_explains_the_others(tmp_path):
    (tmp_path / "edgemapo.zip").write_bytes(_code())
    # -S leaves out the import hook of an editable install, which would find the rest of the package.
    code = f"""
import sys
sys.path[:0] = {[str(tmp_path / "edgemapo.zip"), *(path for path in sys.path if path.endswith("-packages"))]}
import edgemapo, inspect
print(edgemapo.client.__name__, edgemapo.current_model.__name__, "serve" in dict(inspect.getmembers(edgemapo)))
from edgemapo import simulate
"""
    result = python(code, "-P", "-S")
    assert result.stdout == "client current_model False\n"
    assert "ImportError: edgemapo.simulate is not part of a device's kit" in result.stderr
