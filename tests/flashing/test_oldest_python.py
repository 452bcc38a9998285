"""A kit's code runs on Python 3.11, which Pi OS Bookworm ships, with only the kit's own wheels."""

import json
import platform
import subprocess
import sys
import zipfile

import pytest
from uv import find_uv_bin

from edgemapo.aggregator.report import report
from edgemapo.flashing.flash import flash
from edgemapo.flashing.wheels import PYTHONS
from support.paths import ROOT

# Annotations are evaluated on import before Python 3.14, so importing finds faults that compiling does not.
IMPORT_ALL = """
import importlib, json, sys
sys.path.insert(0, sys.argv[1])
for name in json.loads(sys.argv[2]):
    importlib.import_module(name)
"""


@pytest.fixture(scope="module")
def oldest_python():
    """uv finds it, or else downloads it."""
    ask = ["--no-project", "--python", PYTHONS[0], "python", "-c", "import sys; print(sys._base_executable)"]
    return subprocess.check_output([find_uv_bin(), "run", "--quiet", *ask], cwd="/", text=True).strip()


def test_all_that_goes_into_a_kit_compiles(oldest_python):
    folders = ("core", "edge_client", "flashing/on_device")
    sources = [ROOT / "__init__.py", *(path for folder in folders for path in (ROOT / folder).rglob("*.py"))]
    script = "import sys\nfor path in sys.argv[1:]: compile(open(path, 'rb').read(), path, 'exec')"
    subprocess.run([oldest_python, "-I", "-c", script, *sources], check=True)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="a kit's wheels are for Linux")
def test_a_kit_imports_whole_and_trains(oldest_python, fleet, bundle, data_file, processes, tmp_path):
    kit, lib = tmp_path / "kit", tmp_path / "lib"
    where = {"python": PYTHONS[0], "machine": platform.machine()}
    flash(kit, fleet=fleet, name="ann", data=data_file, options={"engine": "executorch"}, **where)
    for path in (kit / "edgemapo.zip", *kit.glob("wheels/*")):
        with zipfile.ZipFile(path) as archive:
            archive.extractall(lib)
    sources = [path.relative_to(lib).with_suffix("") for path in (lib / "edgemapo").rglob("*.py")]
    modules = [".".join(path.parts).removesuffix(".__init__") for path in sources if path.name != "__main__"]
    subprocess.run([oldest_python, "-I", "-S", "-c", IMPORT_ALL, lib, json.dumps(modules)], check=True)
    subprocess.run([oldest_python, "-I", "-S", "-c", IMPORT_ALL, kit, json.dumps(["install", "system"])], check=True)

    settings = ["--rounds=3", "--min-devices=1", "--no-dashboard"]
    aggregator = processes.start("serve", bundle.path, "--fleet", fleet, "--out", tmp_path / "run", *settings)
    options = ["--kit", kit, "--state", tmp_path / "state", "--engine=onnx", "--once", "--wait-s=100"]
    client = processes.spawn([oldest_python, "-S", "-m", "edgemapo.edge_client", "client", *options], cwd=lib)
    assert client.wait(200) == 0 and aggregator.wait(60) == 0
    result = report(tmp_path / "run")
    assert result["devices"]["ann"]["updates"] == 3
    assert result["devices"]["ann"]["model_digest"] == result["model_digest"]
