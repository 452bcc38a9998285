"""Which system a boot partition holds, and the edits that make its first boot install a kit."""

import re
import secrets
from dataclasses import dataclass
from typing import Any, Protocol

import yaml

from ..core.errors import UserError
from .device import DeviceSetup
from .kit import on_device

ARCHIVE, SCRIPT = "edgemapo-kit.tar", "edgemapo-first-boot.sh"
_RUN_SCRIPT = ["sh", f"/boot/firmware/{SCRIPT}"]
_FIRSTRUN_LINE = f"{' '.join(_RUN_SCRIPT)} --no-start"  # the system reboots straight after
_FIRSTRUN_TOKENS = "systemd.run=/boot/firstrun.sh systemd.run_success_action=reboot"
_FIRSTRUN_TOKENS += " systemd.unit=kernel-command-line.target"
_BARE_FIRSTRUN = """#!/bin/bash
set +e
rm -f /boot/firmware/firstrun.sh
sed -i 's| systemd.run.*||g' /boot/firmware/cmdline.txt
exit 0
"""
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
            return System("Ubuntu", "3.13" if has("current/vmlinuz") else "3.12", True)
        return System("Pi OS Trixie", "3.13", True)
    if ubuntu:
        raise UserError(f"{card} holds Ubuntu without user-data and meta-data. Write Ubuntu Server to it afresh.")
    date = re.search(r"\d{4}-\d\d-\d\d", _text(card, "issue.txt"))
    if date and date[0] < _FIRST_BOOKWORM:
        raise UserError(f"{card} holds Pi OS of {date[0]}, which is older than Bookworm. Write a current one.")
    if date and date[0] == _FIRST_TRIXIE:  # both were released that day, and neither had cloud-init
        return System("Pi OS Bookworm or Trixie", None, False)
    return System("Pi OS Bookworm", "3.11", False)


def first_boot_files(card: Partition, system: System, device: DeviceSetup) -> dict[str, bytes]:
    """In the order of writing: what starts the installation comes last."""
    edits = _cloud_init(card, device) if system.cloud_init else _firstrun(card)
    encoded = {name: text.encode(errors="surrogateescape") for name, text in edits.items()}
    return {SCRIPT: on_device("first-boot.sh"), **encoded}


def _firstrun(card: Partition) -> dict[str, str]:
    lines = (_text(card, "firstrun.sh") or _BARE_FIRSTRUN).rstrip("\n").split("\n")
    if _FIRSTRUN_LINE not in lines:
        # Pi OS cuts the script where it removes itself, so our line goes before that, and after Imager's settings.
        ends = (i for i, line in enumerate(lines) if re.search(r"rm.*firstrun\.sh$|^exit\b", line))
        lines.insert(next(ends, len(lines)), _FIRSTRUN_LINE)
    cmdline = _text(card, "cmdline.txt").strip()
    if "systemd.run=" not in cmdline:
        cmdline += f" {_FIRSTRUN_TOKENS}"
    elif not re.search(r"systemd\.run=/boot(/firmware)?/firstrun\.sh", cmdline):
        raise UserError(f"cmdline.txt on {card} already runs another script. Boot the card once, then flash it.")
    return {"firstrun.sh": "\n".join(lines) + "\n", "cmdline.txt": cmdline + "\n"}


def _cloud_init(card: Partition, device: DeviceSetup) -> dict[str, str]:
    text = _text(card, "user-data").lstrip("\ufeff")
    if text.strip() and not re.match(r"\s*#cloud-config\s", text + "\n"):
        raise UserError(f"user-data on {card} does not start with #cloud-config. Boot it, then flash over ssh://.")
    user_data, meta_data = _mapping(card, "user-data"), _mapping(card, "meta-data")
    commands = user_data.get("runcmd") or []
    if not isinstance(commands, list):
        raise UserError(f"runcmd in user-data on {card} is not a list. Correct it, or write the card afresh.")
    # First, since cloud-init joins the commands into one script, which another of them may end.
    user_data["runcmd"] = [_RUN_SCRIPT, *(command for command in commands if command != _RUN_SCRIPT)]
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
