"""The README's path from a CSV file to a trained model, on an edgemapo that is installed outside the checkout."""

import json
import os
import shlex
import subprocess
import sys

import numpy as np
import pytest
from uv import find_uv_bin

from edgemapo.aggregator.brokers.embedded import free_port
from support.paths import ROOT
from support.processes import program

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

LOCK = ROOT / "requirements.lock"
MODEL = "from torch import nn\ndef build(): return nn.Sequential(nn.Linear(5, 64), nn.ReLU(), nn.Linear(64, 2))"
EXPORT = "export model.py:build --data room.csv --label Occupancy --out model.bundle"


class User:
    """Works in a folder with modules named like our folders, none of which may be imported in place of ours."""

    def __init__(self, folder):
        self.folder, self.home, self.programs = folder, folder / "my project", folder / "venv/bin"
        self.home.mkdir()
        for name in ("models", "export", "core", "cli"):
            (self.home / f"{name}.py").write_text("raise SystemExit('the user module was imported')")
        (self.home / "model.py").write_text(MODEL)
        readings = np.random.default_rng(0).normal(size=(600, 5))
        rows = np.column_stack([readings, readings[:, 0] > 0])
        np.savetxt(self.home / "room.csv", rows, "%.4g", ",", header="a,b,c,d,e,Occupancy", comments="")
        self.options = {"cwd": self.home, "env": os.environ | {"PYTHONPATH": str(self.home)}}

    def uv(self, *arguments):
        places = {"UV_TOOL_DIR": str(self.folder / "tools"), "UV_TOOL_BIN_DIR": str(self.programs)}
        subprocess.run([find_uv_bin(), "--quiet", *arguments], cwd=self.folder, env=os.environ | places, check=True)

    def install(self, requirement, *, as_tool=False):
        if as_tool:
            self.uv("tool", "install", "--python", sys.executable, "--constraints", LOCK, requirement)
        else:
            self.uv("venv", "--python", sys.executable, "venv")
            self.uv("pip", "install", "--python", "venv", "--constraints", LOCK, requirement)

    def command(self, line):
        return [self.programs / "edgemapo", *shlex.split(line)]

    def run(self, line, status=0):
        result = subprocess.run(self.command(line), capture_output=True, text=True, **self.options)
        assert result.returncode == status, result.stderr
        return result

    def hinted_requirement(self, line):
        """What the one message with which `line` fails says to install. pip must find edgemapo itself in place."""
        (message,) = self.run(line, status=1).stderr.splitlines()
        command = shlex.split(message.partition(" extra with: ")[2])
        assert command, message
        subprocess.run([*command, "--no-index", "--no-deps"], check=True, **self.options)
        return command[-1]


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)


@pytest.mark.parametrize("source", ["wheel", "git", "tool"])
def test_the_whole_path_needs_no_checkout_and_no_executorch(source, user, dist, checkout, processes):
    program("mosquitto")
    (wheel,) = dist.glob("*.whl")
    url = wheel.as_uri() if source == "wheel" else f"git+{checkout.as_uri()}"
    user.install(f"edgemapo[export] @ {url}", as_tool=source == "tool")
    user.options["env"]["XDG_CACHE_HOME"] = str(user.folder / "cache")  # so that flash has to download
    user.options["env"]["XDG_STATE_HOME"] = str(user.folder / "state")

    user.run(EXPORT)
    user.run("simulate model.bundle --data room.csv --out runs/trial --rounds 5")
    user.run(f"fleet init fleet --host 127.0.0.1 --port {free_port()}")
    user.run("flash kit --fleet fleet --name kitchen --data room.csv")
    serve = "serve model.bundle --fleet fleet --out runs/first --min-devices 1 --rounds 30 --no-dashboard"
    aggregator = processes.spawn(user.command(serve), **user.options)
    user.run("client --kit kit --state state --once --wait-s 100")
    assert aggregator.wait(100) == 0
    result = json.loads(user.run("report runs/first --json").stdout)
    assert result["rounds"] == 30 and result["accuracy"] > 0.8
    user.run("report runs/first --html report.html")
    assert "kitchen" in (user.home / "report.html").read_text()
    finished = user.run("finish runs/first --out trained --model model.py:build")
    assert {path.name for path in (user.home / "trained").iterdir()} == {"model.onnx", "model.safetensors"}
    assert "edgemapo[executorch]" in finished.stderr

    for line in (f"{EXPORT} --engine executorch", "finish runs/first --out model.pte --model model.py:build"):
        assert user.hinted_requirement(line).startswith("edgemapo[executorch]")


def test_a_plain_install_runs_the_demo_and_says_how_to_export(user, dist):
    (sdist,) = dist.glob("*.tar.gz")
    user.install(sdist)
    assert json.loads(user.run("demo --out run --rounds=3 --json").stdout)["rounds"] == 3
    assert user.hinted_requirement(EXPORT).startswith("edgemapo[export]")


def test_a_type_checker_sees_an_installed_edgemapo(user, dist):
    (wheel,) = dist.glob("*.whl")
    user.install(wheel)
    (user.folder / "program.py").write_text(
        "from edgemapo.core.bundle import Bundle\nreveal_type(Bundle('b').manifest)"
    )
    command = [sys.executable, "-m", "pyright", "--pythonpath", user.programs / "python", "program.py"]
    assert 'is "Manifest"' in subprocess.check_output(command, cwd=user.folder, text=True)
