"""Has the release write one of everything that users store, and packs it with what the release reports of it.

Run it with the Python of a checkout of commit 5bc3a26 in which `make setup` has been run:

    RELEASE/.venv/bin/python tests/released/remake.py

It needs Mosquitto, and downloads a kit's wheels. The archive stands for files on users' disks, so remake it only
to add to it, never to make a test pass. Keys, passwords and the port become <<placeholders>>, which conftest.py
fills in, and each wheel becomes an empty file.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import ExitStack, chdir, contextmanager, suppress
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
from processor import processor_kind

from edgemapo.aggregator.serve import serve

ARCHIVE = Path(__file__).resolve().with_name("5bc3a26.tar.xz")
EDGEMAPO = Path(sys.executable).with_name("edgemapo")
DEVICES, PORT = ("ann", "bo"), 28883
STOPPED_AT, ROUNDS = 75, 90  # late enough for checkpoints, a shortened log, and weights on the devices
MODEL = """from torch import manual_seed, nn

def make():
    manual_seed(0)
    return nn.Sequential(nn.Linear(12, 40), nn.ReLU(), nn.Linear(40, 3))
"""
PLAN = 'bundle = "model.bundle"\npresets = ["default", "fedavg"]\nseeds = [1]\nrounds = 3\n'


class StopError(Exception):
    pass


def edgemapo(command):
    return subprocess.run([EDGEMAPO, *command.split()], check=True, stdout=subprocess.PIPE, text=True).stdout


def keep(*names):
    for name in names:
        (shutil.copytree if Path(name).is_dir() else shutil.copy)(name, Path("packed", name))


def expect(name, text):
    Path("packed/expected", name).write_text(text)


@contextmanager
def clients():
    with ExitStack() as stack:
        for name in DEVICES:
            command = [EDGEMAPO, "client", "--kit", f"kit-{name}", "--state", f"state-{name}"]
            stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)
        yield


def write_bundle():
    random = np.random.default_rng(0)
    y = random.integers(3, size=200)
    x = (random.normal(size=(3, 12))[y] + 2 * random.normal(size=(200, 12))).astype(np.float32)
    np.savez("data.npz", x=x, y=y, device=random.choice(DEVICES, 200), is_test=np.arange(200) % 4 == 0)
    Path("model.py").write_text(MODEL)
    edgemapo("export model.py:make --data data.npz --out model.bundle --batch-rows 16")
    keep("data.npz", "model.bundle")


def write_fleet():
    """Two devices, of which one has a smart plug, a third that is revoked, and a port for phones."""
    edgemapo(f"fleet init fleet --host 127.0.0.1 --port {PORT}")
    for name in (*DEVICES, "cy"):
        edgemapo(f"flash kit-{name} --fleet fleet --name {name} --data data.npz --set meter=estimate")
    edgemapo("fleet revoke cy --fleet fleet")
    edgemapo("fleet plug bo --kind tasmota --topic desk --fleet fleet")
    edgemapo("fleet phones --fleet fleet")


def write_run():
    """It is kept as it was when stopped half way. Then the release finishes it."""

    def stop(aggregator):
        if aggregator.history.round == STOPPED_AT:
            raise StopError

    settings = {"rounds": ROUNDS, "min_devices": 2, "evaluate_every": 10, "grace_s": 60}
    with clients(), suppress(StopError):
        serve("model.bundle", "run", fleet="fleet", every=0.01, until="100%", watch=stop, **settings)
    keep("run", "fleet", *(f"{kind}-{name}" for kind in ("kit", "state") for name in DEVICES))
    expect("run.json", edgemapo("report run --json"))
    expect("status.json", edgemapo("fleet status --fleet fleet --json"))
    edgemapo("report run --csv packed/expected/run.csv")
    for suffix in ("safetensors", "onnx"):
        edgemapo(f"finish run --out packed/finished/model.{suffix}")
    edgemapo("finish run --round best --out packed/finished/best.safetensors")
    with clients():
        expect("resumed.json", json.dumps(serve("model.bundle", "run", fleet="fleet")))


def write_experiment():
    Path("plan.toml").write_text(PLAN)
    with clients():
        expect("experiment.json", edgemapo("experiment plan.toml --fleet fleet --out experiment --json"))
    keep("plan.toml", "experiment")


def write_simulation():
    command = "simulate model.bundle --data data.npz --out simulation --devices 4 --split iid --json"
    expect("simulation.json", edgemapo(f"{command} --rounds 4"))
    keep("simulation")
    expect("simulation-resumed.json", edgemapo(f"{command} --rounds 8"))


def replace_in(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text())
    assert count, f"{path} has no {pattern}"
    path.write_text(text)


def remove_secrets(folder):
    for path in [
        folder / "fleet/fleet.json",
        *folder.glob("fleet/devices/*.json"),
        *folder.glob("kit-*/credential.json"),
    ]:
        owner = re.search(r'"name": "(.*?)"', path.read_text())[1]
        replace_in(path, r'"password": ".*?"', f'"password": "<<password of {owner}>>"')
        replace_in(path, r'"authority": ".*?"', '"authority": "<<authority>>"')
        replace_in(path, str(PORT), "<<port>>")
    replace_in(folder / "fleet/plugs/bo.json", r'"password": ".*?"', '"password": "<<password of plug@bo>>"')
    replace_in(folder / "fleet/phones/site.json", str(PORT + 1), "<<phones port>>")
    replace_in(folder / "fleet/passwords", r"(?m)^(.*):.*$", r"\1:<<hash of \1>>")
    for path in [*folder.glob("fleet/**/*.pem"), folder / "fleet/broker.key"]:
        path.write_text(f"<<{path.relative_to(folder)}>>")
    for wheel in folder.glob("kit-*/wheels/*"):
        wheel.write_bytes(b"")


def without_owner(entry):
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


def main():
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("packed/expected").mkdir(parents=True)
        expect("processor.json", json.dumps(processor_kind()))
        write_bundle()
        write_fleet()
        write_run()
        write_experiment()
        write_simulation()
        remove_secrets(Path("packed"))
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            archive.add("packed", ".", filter=without_owner)


if __name__ == "__main__":
    main()
