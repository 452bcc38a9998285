import os
import subprocess
import sys
from pathlib import Path

import pytest

from edgemapo.aggregator.brokers.embedded import free_port
from edgemapo.aggregator.fleet import init
from support.processes import program

PI_OS = {"config.txt": "arm_64bit=1\n", "kernel8.img": "", "cmdline.txt": "console=tty1 rootwait\n"}
STOCK_SEED = {"user-data": "#cloud-config\n# A template.\n", "meta-data": "dsmode: local\ninstance_id: image\n"}
CARDS = {
    "bookworm": PI_OS | {"issue.txt": "Raspberry Pi reference 2025-05-13\n"},
    "trixie": PI_OS | STOCK_SEED | {"issue.txt": "Raspberry Pi reference 2025-12-04\n"},
    "ubuntu": STOCK_SEED | {"config.txt": "arm_64bit=1\n", "vmlinuz": "", "cmdline.txt": "rootwait\n"},
}
OVERLAY = """set -e; mount -t tmpfs none "$1"; cd "$1"; mkdir upper work root
mount -t overlay none -o lowerdir=/,upperdir=upper,workdir=work root
mount --rbind /dev root/dev; mount -t proc none root/proc; mount -t tmpfs none root/run
mkdir -p root/boot/firmware root/run/sshd; mount --bind "$2" root/boot/firmware
echo ready; exec cat"""


@pytest.fixture
def fleet(tmp_path):
    init(tmp_path / "fleet", ["127.0.0.1"], port=free_port())
    return tmp_path / "fleet"


@pytest.fixture
def card(tmp_path):
    def make(system, files=None):
        folder = tmp_path / "bootfs"
        folder.mkdir(exist_ok=True)
        for name, text in (CARDS[system] | (files or {})).items():
            (folder / name).write_text(text)
        return folder

    return make


class Root:
    """A throwaway overlay of this machine's root, in a mount namespace of its own."""

    def __init__(self, pid, folder):
        self.enter = ["nsenter", f"--target={pid}", "--mount", program("chroot"), str(folder)]
        self.enter += ["env", "-i", "PATH=/usr/local/bin:/usr/bin:/usr/sbin"]
        self.folder = Path(f"/proc/{pid}/root{folder}")
        self.python = self.run("python3", "-c", "import sys; print('%d.%d' % sys.version_info[:2])").strip()

    def __truediv__(self, path):
        return self.folder / path

    def run(self, *command):
        """With no network."""
        result = subprocess.run(["unshare", "--net", *self.enter, *command], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout


@pytest.fixture
def root(tmp_path):
    if sys.platform != "linux" or os.geteuid():
        pytest.skip("an overlay of the root needs Linux and root")
    for name in ("overlay", "bootfs"):
        (tmp_path / name).mkdir(exist_ok=True)
    command = ["unshare", "--mount", "--propagation=private", "sh", "-c", OVERLAY, "sh"]
    command += [tmp_path / "overlay", tmp_path / "bootfs"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"ready\n"
        yield Root(holder.pid, tmp_path / "overlay/root")


@pytest.fixture
def ssh_key(tmp_path):
    subprocess.run([program("ssh-keygen"), "-qt", "ed25519", "-N", "", "-C", "Zoë's $(id)", "-f", tmp_path / "key"])
    return tmp_path / "key.pub"
