"""What `flash` reads from a boot partition, and what it writes there for the first boot."""

import gzip

import pytest

from edgemapo.flashing import boot
from edgemapo.flashing.device import DeviceSetup
from edgemapo.flashing.partitions import Mounted

WORDS = "systemd.run_success_action=reboot systemd.unit=kernel-command-line.target"
SETTINGS = "#!/bin/bash\nset +e\ncat > /etc/rc.local <<'END'\nexit 0\nEND\nsync\n"
ENDS = {
    "Imager": "rm -f /boot/firstrun.sh\nsed -i 's| systemd.run.*||g' /boot/cmdline.txt\nexit 0\n",
    "0.1.0": (
        "sh /boot/firmware/edgemapo-first-boot.sh --no-start\nrm -f /boot/firmware/firstrun.sh\n"
        "sed -i 's| systemd.run.*||g' /boot/firmware/cmdline.txt\nexit 0\n"
    ),
    "none": "",
}


@pytest.mark.parametrize(
    ("name", "kernel", "python"),
    [
        ("vmlinuz", "6.8.0", "3.12"),
        ("vmlinuz", "6.14.0", "3.13"),
        ("current/vmlinuz", "6.17.0", "3.13"),
        ("current/vmlinuz", "7.0.0", "3.14"),
        ("current/vmlinuz", "unknown", "3.14"),
    ],
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_ubuntus_python_is_told_by_its_kernel(card, name, kernel, python, pack):
    folder = card("ubuntu")
    (folder / "vmlinuz").unlink()
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(pack(f"\0Linux version %s\0Linux version {kernel}-1004-raspi (buildd)\0".encode()))
    assert boot.detect(Mounted(folder)).python == python


@pytest.mark.parametrize("end", ENDS)
def test_firstrun_is_named_where_it_is_and_keeps_its_settings(card, end):
    cmdline = f"rootwait systemd.run=/boot/firstrun.sh {WORDS} cfg80211.ieee80211_regdom=GB\n"
    folder = card("bookworm", {"cmdline.txt": cmdline, "firstrun.sh": SETTINGS + ENDS[end]})

    def flashed():
        files = boot.first_boot_files(Mounted(folder), boot.detect(Mounted(folder)), DeviceSetup("pi"))
        for name, content in files.items():
            (folder / name).write_bytes(content)
        return files["cmdline.txt"].decode(), files["firstrun.sh"].decode()

    cmdline, script = flashed()
    assert cmdline == f"rootwait cfg80211.ieee80211_regdom=GB systemd.run=/boot/firmware/firstrun.sh {WORDS}\n"
    assert script.startswith(f"{SETTINGS}sh /boot/firmware/edgemapo-first-boot.sh --no-start\n")
    assert script.count("edgemapo-first-boot.sh") == 1 and "systemd.run.*" not in script
    assert flashed() == (cmdline, script)
