import io
import json
import lzma
import struct
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import pytest
import yaml

from edgemapo.aggregator.fleet import Fleet
from edgemapo.core.errors import UserError
from edgemapo.edge_client.service.kit import read_kit
from edgemapo.flashing.flash import flash
from support.processes import program, run

pytestmark = pytest.mark.slow  # the first run downloads wheels
OFFSET = 1 << 22
IMAGER = """#cloud-config
hostname: imager
timezone: Europe/London
users:
- name: zoe
  gecos: "Zoë: $(id) 'x'"
  passwd: "$5$salt$hash"
runcmd:
- [systemctl, enable, --now, ssh]
"""


def image_of(folder, megabytes):
    path, sectors = folder.parent / "os.img", megabytes * 2048
    with path.open("wb") as file:
        file.write(bytes(446) + struct.pack("<4xB3xII", 0x0C, OFFSET // 512, sectors) + bytes(48) + b"\x55\xaa")
        file.seek(OFFSET + sectors * 512)
        file.write(b"the root partition")
    subprocess.run([program("mkfs.vfat"), f"--offset={OFFSET // 512}", path, str(sectors // 2)], check=True)
    subprocess.run([program("mcopy"), "-i", f"{path}@@{OFFSET}", *folder.iterdir(), "::"], check=True)
    return path


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13", "3.14"])
def test_a_kit_is_small_private_and_holds_only_the_client(tmp_path, fleet, python):
    flash(kit := tmp_path / "kit", fleet=fleet, name="pi", python=python)
    files = [path for path in kit.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) <= 60e6
    assert not any(path.stat().st_mode & 0o077 for path in (kit, *files))
    wheels = sorted(path.name for path in kit.glob("wheels/*"))
    assert [name.split("-")[0] for name in wheels] == [
        "msgpack",
        "numpy",
        "onnxruntime",
        "paho_mqtt",
        "pillow",
        "xxhash",
    ]
    assert all(f"cp{python.replace('.', '')}" in name and "aarch64" in name for name in wheels[:3])
    assert {name.split("/")[1] for name in zipfile.ZipFile(kit / "edgemapo.zip").namelist()} == {
        "__init__.py",
        "core",
        "edge_client",
    }
    assert read_kit(kit)[0] == Fleet(fleet).credential("pi")


def test_flashing_imports_no_torch():
    check = "import sys, edgemapo.flashing.flash; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-P", "-c", check], check=True)


@pytest.mark.parametrize(("system", "python"), [("trixie", "3.13"), ("ubuntu", "3.12")])
@pytest.mark.parametrize("imager", [False, True])
def test_cloud_init_keeps_imagers_settings_and_passes_its_schema(fleet, card, system, python, imager):
    files = {"user-data": IMAGER, "network-config": "# theirs\n", "cmdline.txt": "quiet ds=nocloud;i=old rootwait\n"}
    boot = card(system, files if imager else {})
    for _ in range(2):
        assert flash(boot, fleet=fleet, name="pi", hostname="007")["pi"].platform.python == python
    expected = yaml.safe_load(IMAGER) if imager else {"runcmd": []}
    expected["runcmd"].insert(0, ["sh", "/boot/firmware/edgemapo-first-boot.sh"])
    user_data = yaml.safe_load((boot / "user-data").read_text())
    (unblock,) = user_data.pop("bootcmd")
    assert "userconfig.service" in unblock
    assert user_data == expected | {"hostname": "007", "manage_etc_hosts": True}
    subprocess.run([program("cloud-init"), "schema", "--config-file", boot / "user-data"], check=True)
    instance = yaml.safe_load((boot / "meta-data").read_text())["instance-id"]
    if imager:
        assert (boot / "cmdline.txt").read_text() == f"quiet ds=nocloud;i={instance} rootwait\n"
        assert (boot / "network-config").read_text() == "# theirs\n"


@pytest.mark.parametrize("packed", [False, True])
def test_an_image_is_copied_and_can_be_flashed_again(tmp_path, fleet, card, packed):
    source = image_of(card("bookworm"), 64)  # room for one kit only
    if packed:
        (tmp_path / "os.img.xz").write_bytes(lzma.compress(source.read_bytes(), preset=0))
        source = tmp_path / "os.img.xz"
    before = source.read_bytes()
    (data := tmp_path / "first.csv").write_text("a,label\n" + "1.5,of the first device\n" * 50_000)
    flash(source, fleet=fleet, name="first", data=data, out=tmp_path / "first.img")
    flash(tmp_path / "first.img", fleet=fleet, name="pi", out=(out := tmp_path / "my pi.img"))

    def read(name):
        return subprocess.check_output(["mtype", "-i", f"{out}@@{OFFSET}", f"::{name}"])

    with tarfile.open(fileobj=io.BytesIO(read("edgemapo-kit.tar"))) as kit:
        assert json.load(kit.extractfile("credential.json"))["password"] == Fleet(fleet).credential("pi").password
    assert read("cmdline.txt").count(b"systemd.run=") == read("firstrun.sh").count(b"edgemapo-first-boot.sh") == 1
    assert source.read_bytes() == before and out.read_bytes().endswith(b"the root partition")
    assert b"of the first device" not in out.read_bytes()
    assert out.stat().st_mode & 0o777 == 0o600


def test_a_card_s_earlier_kit_is_overwritten_before_it_is_deleted(tmp_path, fleet, card):
    flash(boot := card("bookworm"), fleet=fleet, name="alice")
    with (boot / "edgemapo-kit.tar").open("rb") as earlier:
        flash(boot, fleet=fleet, name="bob")
        assert set(earlier.read()) == {0}


def test_a_full_card_is_refused(tmp_path, fleet, card):
    with pytest.raises(UserError, match="too full"):
        flash(image_of(card("bookworm"), 16), fleet=fleet, name="pi", out=tmp_path / "pi.img")
    assert not (tmp_path / "pi.img").exists()


def test_a_dry_run_changes_nothing(tmp_path, fleet, card):
    boot = card("trixie")
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    result = run("flash", boot, "--fleet", fleet, "--name", "pi", "--dry-run")
    assert "Would flash pi" in result.stdout and "Trixie, aarch64, Python 3.13" in result.stdout
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_a_list_gives_each_device_its_own_kit(tmp_path, fleet):
    np.savez(tmp_path / "a.npz", x=np.ones((4, 2)), y=np.arange(4))
    (devices := tmp_path / "list.csv").write_text("name,data,threads\na,a.npz,\nb,,4\n")
    with pytest.raises(UserError, match="Two devices"):
        flash(tmp_path / "kits", fleet=fleet, device_list=devices)
    assert not (tmp_path / "kits").exists()
    flash(tmp_path / "kits/{name}", fleet=fleet, device_list=devices, data_path="/{name}.npz", options={"threads": 2})
    (a, a_options), (b, b_options) = (read_kit(tmp_path / "kits" / name) for name in "ab")
    assert (a.name, a_options.threads, a_options.data) == ("a", 2, str(tmp_path / "kits/a/data/a.npz"))
    assert (b.name, b_options.threads, b_options.data) == ("b", 4, "/b.npz")
    assert a.password != b.password
