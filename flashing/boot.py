"""Which system a boot partition holds, and the edits that make its first boot install a kit."""

import gzip
import re
import secrets
import zlib
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import yaml

from ..core.errors import UserError
from .device import DeviceSetup
from .kit import on_device

ARCHIVE, SCRIPT = "edgemapo-kit.tar", "edgemapo-first-boot.sh"
_RUN_SCRIPT = ["sh", f"/boot/firmware/{SCRIPT}"]
# Imager's /boot/firstrun.sh does not exist. It works only if a hook in the initramfs corrects it.
_RUN_FIRSTRUN = "systemd.run=/boot/firmware/firstrun.sh"
_FIRSTRUN_WORDS = (_RUN_FIRSTRUN, "systemd.run_success_action=reboot", "systemd.unit=kernel-command-line.target")
_FIRSTRUN_END = (
    f"{' '.join(_RUN_SCRIPT)} --no-start",  # the system reboots straight after
    # Only these words, since the Wi-Fi country is appended after them. And before the script goes, since a
    # command line that names a missing script powers the board off.
    r"sed -i -E 's/ systemd\.(run[a-z_]*=[^ ]*|unit=kernel-command-line\.target)//g' /boot/firmware/cmdline.txt",
    "sync",
    "rm -f /boot/firmware/firstrun.sh",
)
_OLD_FIRSTRUN_END = re.compile(r"rm .*firstrun\.sh$|sed .*systemd.*cmdline\.txt$|sh \S*" + re.escape(SCRIPT))
# With no user set, Pi OS Lite asks for one on its screen. multi-user.target waits for the answer, and cloud-init's
# runcmd waits for that target. A target does not wait for a unit without default dependencies. The dialog stays.
_UNBLOCK_BOOT = (
    "if [ -L /etc/systemd/system/multi-user.target.wants/userconfig.service ]; then"
    " mkdir -p /run/systemd/system/userconfig.service.d;"
    r" printf '[Unit]\nDefaultDependencies=no\nConflicts=shutdown.target\nBefore=shutdown.target\n'"
    " > /run/systemd/system/userconfig.service.d/edgemapo.conf;"
    " systemctl daemon-reload; fi"
)
_UBUNTU_PYTHONS = {(7, 0): "3.14", (6, 14): "3.13", (0, 0): "3.12"}  # from the kernels of 26.04 and 25.04 on
_FIRST_BOOKWORM, _FIRST_TRIXIE = "2023-10-10", "2025-10-01"


class Partition(Protocol):
    def read(self, name: str) -> bytes | None: ...
    def size_bytes(self, name: str) -> int | None: ...
    def free_bytes(self) -> int: ...


@dataclass(frozen=True)
class System:
    """`python` is None where the card does not tell."""

    title: str
    python: str | None
    cloud_init: bool


def detect(card: Partition) -> System:
    def has(name: str) -> bool:
        return card.size_bytes(name) is not None

    if not has("config.txt") or not (has("cmdline.txt") or has("current/cmdline.txt")):
        raise UserError(
            f"{card} is not a Raspberry Pi's boot partition: it lacks config.txt or cmdline.txt. "
            "Give the volume named bootfs or system-boot, or a new folder for a plain kit."
        )
    ubuntu = not has("kernel8.img") and (has("vmlinuz") or has("current/vmlinuz"))
    # 32-bit Pi OS ships a 64-bit kernel too, so its 32-bit kernels are what tells.
    if any(map(has, ("kernel.img", "kernel7.img", "kernel7l.img"))) or (
        ubuntu and not re.search(r"^\s*arm_64bit=1", _text(card, "config.txt"), re.M)
    ):
        raise UserError(f"{card} holds a 32-bit system, for which there is no ONNX Runtime. Write a 64-bit one.")
    if has("user-data") and has("meta-data"):
        if ubuntu:
            return System("Ubuntu", _ubuntu_python(card), True)
        return System("Pi OS Trixie", "3.13", True)
    if ubuntu:
        raise UserError(f"{card} holds Ubuntu without user-data and meta-data. Write Ubuntu Server to it afresh.")
    date = re.search(r"\d{4}-\d\d-\d\d", _text(card, "issue.txt"))
    if date and date[0] < _FIRST_BOOKWORM:
        raise UserError(f"{card} holds Pi OS of {date[0]}, which is older than Bookworm. Write a current one.")
    if date and date[0] == _FIRST_TRIXIE:  # both were released that day, and neither had cloud-init
        return System("Pi OS Bookworm or Trixie", None, False)
    return System("Pi OS Bookworm", "3.11", False)


def _ubuntu_python(card: Partition) -> str:
    """Nothing on the partition names the release, but each has a kernel of its own. current/ came with 25.10."""
    current = card.read("current/vmlinuz")
    kernel = current or card.read("vmlinuz") or b""
    with suppress(OSError, EOFError, zlib.error):  # it need not be compressed
        kernel = gzip.decompress(kernel)
    if not (found := re.search(rb"Linux version (\d+)\.(\d+)\.", kernel)):
        return "3.12" if current is None else "3.14"
    return next(python for first, python in _UBUNTU_PYTHONS.items() if (int(found[1]), int(found[2])) >= first)


def first_boot_files(card: Partition, system: System, device: DeviceSetup) -> dict[str, bytes]:
    """In the order of writing: what starts the installation comes last."""
    edits = _cloud_init(card, device) if system.cloud_init else _firstrun(card)
    encoded = {name: text.encode(errors="surrogateescape") for name, text in edits.items()}
    return {SCRIPT: on_device("first-boot.sh"), **encoded}


def _firstrun(card: Partition) -> dict[str, str]:
    """Imager's settings stay. Its way of ending the script, or ours from an earlier flash, is replaced."""
    words = _text(card, "cmdline.txt").split()
    scripts = {word for word in words if word.startswith("systemd.run=")}
    if scripts - {_RUN_FIRSTRUN, "systemd.run=/boot/firstrun.sh"}:
        raise UserError(f"cmdline.txt on {card} already runs another script. Boot the card once, then flash it.")
    words = [*(word for word in words if word not in (*scripts, *_FIRSTRUN_WORDS)), *_FIRSTRUN_WORDS]
    script = _text(card, "firstrun.sh").replace("\n".join(_FIRSTRUN_END), "") or "#!/bin/bash\nset +e"
    kept = "\n".join(line for line in script.split("\n") if not _OLD_FIRSTRUN_END.match(line))
    lines = [re.sub(r"\s*\nexit\b.*$", "", kept.rstrip()), *_FIRSTRUN_END, "exit 0"]
    return {"firstrun.sh": "\n".join(lines) + "\n", "cmdline.txt": " ".join(words) + "\n"}


def _cloud_init(card: Partition, device: DeviceSetup) -> dict[str, str]:
    text = _text(card, "user-data").lstrip("\ufeff")
    if text.strip() and not re.match(r"\s*#cloud-config\s", text + "\n"):
        raise UserError(f"user-data on {card} does not start with #cloud-config. Boot it, then flash over ssh://.")
    user_data, meta_data = _mapping(card, "user-data"), _mapping(card, "meta-data")
    for key, ours in {"bootcmd": _UNBLOCK_BOOT, "runcmd": _RUN_SCRIPT}.items():
        commands = user_data.get(key) or []
        if not isinstance(commands, list):
            raise UserError(f"{key} in user-data on {card} is not a list. Correct it, or write the card afresh.")
        # First, since cloud-init joins the commands into one script, which another of them may end.
        user_data[key] = [ours, *(command for command in commands if command != ours)]
    if device.hostname:
        user_data |= {"hostname": device.hostname, "manage_etc_hosts": True}
    # cloud-init runs commands once for each instance, so a card that has booted needs a new one.
    meta_data["instance-id"] = instance = f"edgemapo-{secrets.token_hex(6)}"
    edits = {
        "user-data": "#cloud-config\n" + yaml.safe_dump(user_data, sort_keys=False),
        "meta-data": yaml.safe_dump(meta_data, sort_keys=False),
    }
    for name in ("cmdline.txt", "current/cmdline.txt"):
        cmdline, found = re.subn(r"(ds=nocloud\S*?;(?:i|instance-id)=)[^;\s]*", rf"\g<1>{instance}", _text(card, name))
        if found:
            edits[name] = cmdline
    return edits


def _mapping(card: Partition, name: str) -> dict[str, Any]:
    try:
        content = yaml.safe_load(_text(card, name)) or {}
    except yaml.YAMLError:  # its text would quote the file, passwords included
        content = None
    if not isinstance(content, dict):
        raise UserError(f"{name} on {card} is not a YAML mapping. Correct it, or write the card afresh.")
    return content


def _text(card: Partition, name: str) -> str:
    return (card.read(name) or b"").decode(errors="surrogateescape").replace("\r\n", "\n")
