"""The Termux kit on Linux, with Termux's versions of Python and its libraries, and stand-ins for Android."""

import json
import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
from uv import find_uv_bin

from edgemapo.aggregator.brokers.embedded import free_port
from edgemapo.aggregator.fleet import init
from edgemapo.aggregator.serve import serve
from edgemapo.core.errors import UserError
from edgemapo.flashing.flash_termux import flash_termux
from support.conversation import digests
from support.processes import program, progress, refusal, run, until

# A real phone's current, in the format of Termux:API 0.50, which gives no voltage.
BATTERY = {"health": "GOOD", "percentage": 64, "plugged": "UNPLUGGED", "status": "DISCHARGING"}
BATTERY |= {"temperature": 31.5, "current": -394}
WATTS = 0.394 * 3.85

AS_ANDROID = """
import sys

def deny(event, arguments):
    if event in ("open", "os.scandir") and str(arguments[0]).startswith(("/proc/stat", "/proc/net", "/sys/")):
        raise PermissionError(13, "Permission denied", arguments[0])

if "edgemapo.edge_client" in sys.orig_argv:
    import ctypes, platform, sysconfig  # these look for Android's own files once the platform is changed

    sysconfig.get_config_vars()
    platform.android_ver = lambda: platform.AndroidVer("14", 34, "", "", "", False)
    sys.platform = "android"
    sys.addaudithook(deny)
"""


@pytest.fixture
def fleet(tmp_path):
    program("mosquitto")
    return init(tmp_path / "fleet", ["127.0.0.1"], port=free_port())


@pytest.fixture(scope="session")
def termux_libraries(tmp_path_factory):
    """A folder with the libraries that `pkg` installs, at Termux's versions. Termux has our Python, 3.14."""
    folder = tmp_path_factory.mktemp("termux")
    install = [find_uv_bin(), "pip", "install", "--quiet", "--python", sys.executable, "--target", folder]
    subprocess.run([*install, "numpy==2.4.4", "onnxruntime==1.29.0", "pillow", "pip"], check=True)
    return folder


class Phone:
    def __init__(self, folder):
        self.home, self.prefix = folder / "my home", folder / "usr"
        self.root = self.home / ".local/share/edgemapo"
        self.home.mkdir()
        (self.prefix / "bin").mkdir(parents=True)
        self.variables = {key: value for key, value in os.environ.items() if not key.startswith("PYTHON")}
        self.variables |= {"HOME": str(self.home), "PREFIX": str(self.prefix), "TMPDIR": str(folder)}
        self.variables["PATH"] = f"{self.prefix}/bin:/usr/bin:/bin"
        self.command("pkg", 'echo "$@" >>"$HOME/pkg.log"')
        self.command("termux-wake-lock", 'touch "$HOME/awake"')
        self.command("termux-battery-status", f"echo '{json.dumps(BATTERY)}'")

    def command(self, name, script):
        (path := self.prefix / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def add_python(self, libraries):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.prefix], check=True)
        (self.prefix / "lib/python3.14/site-packages/termux.pth").write_text(str(libraries))
        (self.prefix / "lib/python3.14/site-packages/sitecustomize.py").write_text(AS_ANDROID)

    def shell(self, command, status=0):
        result = subprocess.run(["sh", "-c", command], env=self.variables, capture_output=True, text=True)
        assert result.returncode == status, result
        return result.stdout + result.stderr

    def processes(self, word):
        lines = {process.pid: process.info["cmdline"] or [] for process in psutil.process_iter(["cmdline"])}
        return [pid for pid, line in lines.items() if word in line and str(self.root) in " ".join(line)]


@pytest.fixture
def phone(tmp_path):
    yield (phone := Phone(tmp_path))
    if (phone.prefix / "bin/edgemapo").exists():
        phone.shell("edgemapo stop")


@pytest.mark.parametrize(
    ("asked", "cause"),
    [({"options": {"engine": "executorch"}}, "ExecuTorch"), ({"data": "absent.npz"}, "no data"), ({}, "not empty")],
)
def test_a_refusal_enrols_nobody(asked, cause, fleet, tmp_path):
    with pytest.raises(UserError, match=cause):
        flash_termux(fleet=fleet.folder, name="ann", out=tmp_path, **asked)
    assert not fleet.names()


def test_the_command_writes_a_kit_to_a_folder(fleet, tmp_path):
    options = ["--fleet", fleet.folder, "--name", "ann", "--out", tmp_path / "kit"]
    assert "--out does nothing" in refusal("flash", "phone", *options)
    assert "sh ./kit/install.sh" in run("flash", "termux", *options).stdout
    assert (tmp_path / "kit/install.sh").exists() and fleet.names() == ["ann"]


def test_the_installer_names_what_went_wrong(fleet, phone, tmp_path):
    flash_termux(fleet=fleet.folder, name="ann", out=(kit := tmp_path / "kit"))
    assert "for Termux" in phone.shell(f"PREFIX= sh {kit}/install.sh", 1)
    phone.command("pkg", "exit 100")
    assert "pkg upgrade" in phone.shell(f"sh {kit}/install.sh", 1)
    os.truncate(kit / "edgemapo.zip", 100)
    assert "damaged" in phone.shell(f"sh {kit}/install.sh", 1)
    assert not (phone.home / ".termux").exists()


@pytest.mark.slow
def test_a_phone_installs_trains_and_recovers(fleet, phone, termux_libraries, bundle, data_file, tmp_path):
    phone.add_python(termux_libraries)
    flash_termux(fleet=fleet.folder, name="ann", data=data_file, options={"threads": 2}, out=tmp_path / "kit")
    phone.shell(f"sh {tmp_path}/kit/install.sh")
    assert {"python", "python-numpy", "python-onnxruntime", "termux-api"} <= {*phone.shell("cat ~/pkg.log").split()}
    assert (phone.home / "awake").exists()
    shutil.rmtree(tmp_path / "kit")

    flash_termux(fleet=fleet.folder, name="ann", out=tmp_path / "upgrade")
    phone.shell(f"sh {tmp_path}/upgrade/install.sh && sh ~/.local/share/edgemapo/kit/install.sh && edgemapo start")
    assert json.loads((phone.root / "kit/client.json").read_text())["threads"] == 2
    assert not (phone.root / "kit/credential.json").stat().st_mode & 0o077
    result = serve(bundle.path, tmp_path / "run", fleet=fleet.folder, rounds=5, min_devices=1)
    assert result["rounds"] == 5 and digests(result) == {result["model_digest"]}
    assert "on Android" in (phone.root / "state/client.log").read_text()
    assert "Python 3.14" in phone.shell("edgemapo doctor || true")

    (client,) = until(lambda: phone.processes("client"))
    os.kill(client, signal.SIGKILL)  # as Android does
    until(lambda: "exit status 137" in phone.shell("cat ~/.local/share/edgemapo/state/last-crash || true"))

    phone.shell("edgemapo stop; rm ~/awake")
    assert not phone.processes("client") and not phone.processes("supervise")
    assert "Stopped" in phone.shell("edgemapo status", 1)
    (phone.root / "supervisor.pid").write_text(str(os.getpid()))  # after a reboot, another program has that id
    phone.shell("~/.termux/boot/edgemapo")
    assert until(lambda: phone.processes("client")) and (phone.home / "awake").exists()

    (phone.root / "state/of-ann").touch()
    flash_termux(fleet=fleet.folder, name="bo", out=tmp_path / "bo")
    phone.shell(f"sh {tmp_path}/bo/install.sh")
    assert not (phone.root / "state/of-ann").exists() and not list(phone.root.rglob("*.npz"))


@pytest.mark.slow
def test_one_command_joins_and_reports_energy(fleet, phone, termux_libraries, bundle, data_file, processes, tmp_path):
    program("curl")
    phone.add_python(termux_libraries)
    command = flash_termux(fleet=fleet.folder, name="ann", data=data_file).command
    run = tmp_path / "run"
    processes.start("serve", bundle.path, "--fleet", fleet.folder, "--out", run, "--rounds=1000000", "--min-devices=1")
    wrong_pin = command.replace(command.partition("sha256//")[2][:43], "A" * 43)
    until(lambda: "(90)" in phone.shell(f"{wrong_pin} || true"))
    phone.shell(command)
    assert not list(tmp_path.glob("tmp.*/credential.json"))
    phone.shell(command, 22)  # curl's status for a refusal: the download works once
    until(lambda: progress(run)["devices"].get("ann", {}).get("energy_joules"), 90)
    ann = progress(run)["devices"]["ann"]
    assert ann["energy_source"] == "termux"
    assert ann["energy_joules"] / ann["energy_metered_s"] == pytest.approx(WATTS, rel=0.01)
