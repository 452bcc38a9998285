"""Nothing phones home. Each test runs with only loopback, an empty home, and no opt-out in its environment."""

import os
import re
import sys

import pytest
from emulation.sandbox import Sandbox

from support.paths import ROOT
from support.processes import EDGEMAPO, program

pytestmark = pytest.mark.slow

# The libraries also stay quiet where they believe that they are in CI, so only these variables are passed on.
KEPT_VARIABLES = ("PATH", "LANG")
BROKER = ("127.0.0.1", 1883)
_ADDRESS = re.compile(r'sin6?_port=htons\((\d+)\).*?"([0-9a-f.:]+)"')


class Watched:
    """Runs commands and all their children under strace."""

    def __init__(self, processes, folder):
        self.sandbox, self.folder, self.home = Sandbox(processes), folder, folder / "home"
        self.home.mkdir()

    def start(self, *command):
        trace = self.folder / f"{len(self.sandbox.processes.started)}.trace"
        calls = "trace=connect,sendto,sendmsg,sendmmsg,getsockname"
        strace = [program("strace"), "-f", "--seccomp-bpf", "-e", calls, "-s0", "-o"]
        variables = [f"{name}={os.environ[name]}" for name in KEPT_VARIABLES if name in os.environ]
        return self.sandbox.spawn([*strace, trace, "env", "-i", f"HOME={self.home}", *variables, *command])

    def run(self, *command):
        assert self.start(*command).wait(200) == 0

    def destinations(self):
        """Where anything was sent. paho wakes its thread through a loopback socket of its own, which is left out."""
        reached, own = set(), set()
        for path in self.folder.glob("*.trace"):
            for line in path.read_text().splitlines():
                addresses = {(host, int(port)) for port, host in _ADDRESS.findall(line)}
                (own if "getsockname" in line else reached).update(addresses)
        return reached - {address for address in own if address[0] == "127.0.0.1" and address != BROKER}

    def telemetry_files(self):
        return [path for path in self.home.rglob("*") if "microsoft" in str(path.relative_to(self.home)).lower()]


@pytest.fixture
def watched(processes, tmp_path):
    return Watched(processes, tmp_path)


def test_onnxruntime_alone_is_caught(watched):
    """The control: without our opt-out, the other tests' checks would fail."""
    watched.run(sys.executable, "-c", "import onnxruntime, time; time.sleep(15)")
    assert watched.telemetry_files()
    assert watched.destinations()


def test_a_run_talks_only_to_its_broker(watched, bundle, data_file, tmp_path):
    settings = ["--rounds=3", "--min-devices=1", "--no-dashboard", f"--port={BROKER[1]}"]
    aggregator = watched.start(*EDGEMAPO, "serve", bundle.path, "--out", tmp_path / "run", *settings)
    device = ["--broker=mqtt://{}:{}".format(*BROKER), "--name=ann", "--data", data_file, "--wait-s=100", "--once"]
    watched.run(*EDGEMAPO, "client", *device)
    assert aggregator.wait(100) == 0
    watched.run(*EDGEMAPO, "finish", tmp_path / "run", "--out", tmp_path / "model.onnx")
    assert watched.destinations() == {BROKER}
    assert not watched.telemetry_files()


def test_export_simulate_and_the_children_of_profile_talk_to_nobody(watched, data_file, tmp_path):
    (tmp_path / "model.py").write_text("import onnxruntime\nfrom support.task import tiny_model\n")
    tests = f"PYTHONPATH={ROOT / 'tests'}"
    bundle, engines = tmp_path / "model.bundle", ["--engine=onnx", "--engine=executorch"]
    model = f"{tmp_path}/model.py:tiny_model"
    watched.run(tests, *EDGEMAPO, "export", model, "--data", data_file, "--out", bundle, *engines)
    watched.run(*EDGEMAPO, "simulate", bundle, "--data", data_file, "--out", tmp_path / "run", "--rounds=3")
    watched.run(*EDGEMAPO, "profile", bundle)
    assert not watched.destinations()
    assert not watched.telemetry_files()


def test_a_program_that_imports_us_first_stays_quiet(watched):
    """It waits as long as the control does, since events are sent a while after they are queued."""
    watched.run(sys.executable, "-P", "-c", "import edgemapo, onnxruntime, time; time.sleep(15)")
    assert not watched.destinations()
    assert not watched.telemetry_files()
