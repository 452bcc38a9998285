"""The device's own settings: host name, Wi-Fi and SSH keys."""

import json
import os
import pwd
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

_POWER_SAVING_RULE = (
    'ACTION=="add", SUBSYSTEM=="net", ENV{DEVTYPE}=="wlan", TEST=="/usr/sbin/iw", '
    'RUN+="/usr/sbin/iw dev $name set power_save off"\n'
)
# vcgencmd reads the Pi's power and throttling through one of these. Pi OS has rules of its own for them.
_FIRMWARE_RULE = 'KERNEL=="vcio|vcio_gencmd", TEST!="/usr/lib/raspberrypi-sys-mods", GROUP="video", MODE="0660"\n'
_FIRST_USER = 1000


def run(*command: str) -> None:
    subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")


def succeeds(*command: str) -> bool:
    return bool(shutil.which(command[0])) and not subprocess.run(command, capture_output=True).returncode


def write(path: Path, text: str, mode: int = 0o644, group: str | None = None) -> None:
    """Private until it is whole and has its group."""
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(f".{path.name}.new")
    aside.touch(0o600)
    aside.write_text(text, "utf-8")
    if group:
        shutil.chown(aside, group=group)
    aside.chmod(mode)
    os.sync()
    aside.replace(path)


def link(path: Path, target: Path) -> None:
    if not os.path.lexists(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(target)


def configure(settings: dict[str, Any], running: bool) -> None:
    """With `running`, the settings also take effect now."""
    write(Path("/etc/NetworkManager/conf.d/edgemapo.conf"), "[connection]\nwifi.powersave=2\n")
    write(Path("/etc/udev/rules.d/80-edgemapo.rules"), _POWER_SAVING_RULE + _FIRMWARE_RULE)
    now = [["nmcli", "general", "reload", "conf"], ["iw", "dev", "wlan0", "set", "power_save", "off"]]
    now += [["udevadm", "control", "--reload"], ["udevadm", "trigger", "--settle", "--sysname-match=vcio*"]]
    if settings["hostname"]:
        now += _set_hostname(settings["hostname"])
    if settings["ssh_keys"]:
        now += _allow_keys(settings["ssh_keys"])
    if settings["wifi"]:
        now += _join_wifi(**settings["wifi"])
    for command in now if running else []:
        succeeds(*command)  # not every system has every tool, and the next boot applies the files anyway


def _set_hostname(name: str) -> list[list[str]]:
    write(Path("/etc/hostname"), f"{name}\n")
    hosts = Path("/etc/hosts")
    others = re.sub(r"(?m)^127\.0\.1\.1\s.*\n?", "", hosts.read_text() if hosts.exists() else "")
    write(hosts, f"{others.rstrip()}\n127.0.1.1\t{name}\n")
    return [["hostname", name], ["systemctl", "try-restart", "--no-block", "avahi-daemon"]]


def _allow_keys(keys: list[str]) -> list[list[str]]:
    try:
        user = pwd.getpwuid(_FIRST_USER)
    except KeyError:
        print("The SSH key was left out: this system has no user. Set one in Raspberry Pi Imager.")
        return []
    # As that user, so that the files are theirs.
    script = 'umask 077; mkdir -p .ssh; f=.ssh/authorized_keys; grep -qsxF "$1" $f || printf "\\n%s\\n" "$1" >> $f'
    for key in keys:
        command = ["sh", "-c", script, "sh", key]
        subprocess.run(command, check=True, cwd=user.pw_dir, user=user.pw_uid, group=user.pw_gid, extra_groups=[])
    succeeds("systemctl", "enable", "ssh")
    return [["systemctl", "start", "--no-block", "ssh"]]


def _join_wifi(ssid: str, key: str | None, country: str) -> list[list[str]]:
    if not shutil.which("NetworkManager") and shutil.which("netplan"):
        points = {ssid: {"password": key} if key else {}}
        wlan = {"dhcp4": True, "optional": True, "regulatory-domain": country, "access-points": points}
        plan = json.dumps({"network": {"version": 2, "wifis": {"wlan0": wlan}}}, ensure_ascii=False, indent=1)
        write(Path("/etc/netplan/90-edgemapo.yaml"), plan, 0o600)
        return [["netplan", "apply"], ["iw", "dev", "wlan0", "set", "power_save", "off"]]
    ssid_bytes = "".join(f"{byte};" for byte in ssid.encode())  # the one spelling that needs no escapes
    profile = f"[connection]\nid=edgemapo\ntype=wifi\nautoconnect-retries=0\n\n[wifi]\nssid={ssid_bytes}\n"
    if key:
        profile += f"\n[wifi-security]\nkey-mgmt=wpa-psk\npsk={key}\n"
    write(Path("/etc/NetworkManager/system-connections/edgemapo.nmconnection"), profile, 0o600)
    # Pi OS blocks the radio until it has a country. Imager's tool also works while NetworkManager is down.
    if not succeeds("/usr/lib/raspberrypi-sys-mods/imager_custom", "set_wlan_country", country):
        succeeds("raspi-config", "nonint", "do_wifi_country", country)
    return [["rfkill", "unblock", "wifi"], ["nmcli", "radio", "wifi", "on"], ["nmcli", "connection", "reload"]]
