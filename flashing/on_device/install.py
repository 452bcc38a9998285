"""Install or upgrade the kit in this folder, with no network: sudo python3 install.py [--no-start]"""

import argparse
import compileall
import json
import os
import platform
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import Any

if __package__:
    from . import handover, system
else:
    import handover  # pyright: ignore[reportMissingImports]
    import system  # pyright: ignore[reportMissingImports]

FORMAT = 1
MANIFEST_FILE, SYSTEM_FILE = "kit.json", "system.json"
USER = "edgemapo"
PYTHON = "/usr/bin/python3"  # one found on PATH may be in a home folder, out of the service's reach
KIT = Path(__file__).resolve().parent
PROGRAM, SETTINGS, DATA = Path("/opt/edgemapo"), Path("/etc/edgemapo"), Path("/srv/edgemapo")
PLACES = handover.Places(
    settings=SETTINGS,
    data=DATA,
    default_data=DATA / "data.npz",
    state=Path("/var/lib/edgemapo"),
    set_aside=Path("/srv/edgemapo-set-aside"),
)
SENSOR_GROUPS = ("video", "i2c")  # vcgencmd, and power monitors on the I2C bus; anyone may read hwmon


def check(manifest: dict[str, Any]) -> None:
    if os.geteuid():
        sys.exit("error: Installing needs root. Run: sudo python3 install.py")
    if sys.maxsize < 2**32:
        sys.exit("error: This system is 32-bit, and there is no ONNX Runtime for it. Install a 64-bit one.")
    python, machine = ".".join(platform.python_version_tuple()[:2]), platform.machine()
    if (python, machine) != (manifest["python"], manifest["machine"]):
        sys.exit(
            f"error: This kit is for Python {manifest['python']} on {manifest['machine']}. "
            f"Flash again with --python {python} --machine {machine}."
        )
    for name, expected in manifest["sha256"].items():
        if handover.sha256(KIT / name) != expected:
            sys.exit(f"error: {name} in the kit is damaged. Flash again.")


def unpack(names: list[str], engine: str) -> Path:
    """Beside the installed version, which stays until the new one is seen to load."""
    new = PROGRAM / "lib.new"
    shutil.rmtree(new, ignore_errors=True)
    for name in names:
        if name == "edgemapo.zip" or name.startswith("wheels/"):
            with zipfile.ZipFile(KIT / name) as archive:
                archive.extractall(new, [member for member in archive.namelist() if "/tests/" not in member])
    compileall.compile_dir(new / "edgemapo", quiet=1)
    # This also compiles the libraries' modules that the client uses, which the service has no right to do.
    load = "import sys; sys.path.insert(0, sys.argv[1]); import edgemapo.edge_client.client"
    system.run(PYTHON, "-I", "-S", "-c", f"{load}, edgemapo.edge_client.engine.{engine}", str(new))
    return new


def kept_options() -> dict[str, Any]:
    installed = SETTINGS / "client.json"
    return json.loads(installed.read_bytes()) if installed.exists() else {}


def chosen_engine(names: list[str]) -> str:
    """An upgrade keeps the device's engine, so it must bring that engine's runtime."""
    if (kept_options() | json.loads((KIT / "client.json").read_bytes())).get("engine") != "executorch":
        return "onnx"
    if not any(name.startswith("wheels/executorch-") for name in names):
        sys.exit("error: This device uses ExecuTorch, which the kit lacks. Flash again with --set engine=executorch.")
    return "executorch"


def create_user() -> None:
    if not system.succeeds("getent", "passwd", USER):
        home = ("--home-dir", "/var/lib/edgemapo", "--no-create-home")
        system.run("useradd", "--system", "--user-group", *home, "--shell", "/usr/sbin/nologin", USER)
    for group in SENSOR_GROUPS:
        if system.succeeds("getent", "group", group):
            system.run("usermod", "--append", "--groups", group, USER)


def install_program(new: Path) -> None:
    replace(new, PROGRAM / "lib")
    launcher = f'#!/bin/sh\nPYTHONPATH={PROGRAM}/lib exec {PYTHON} -P -S -m edgemapo.edge_client "$@"\n'
    system.write(PROGRAM / "edgemapo", launcher, 0o755)
    system.link(Path("/usr/local/bin/edgemapo"), PROGRAM / "edgemapo")


def install_settings(names: list[str]) -> None:
    for folder in (SETTINGS, DATA):
        folder.mkdir(0o750, parents=True, exist_ok=True)
        shutil.chown(folder, group=USER)
    if handover.former_name(KIT, PLACES):
        system.succeeds("systemctl", "stop", "edgemapo.service")  # or it would write its state again
    options = handover.hand_over(KIT, names, PLACES)
    system.write(SETTINGS / "client.json", json.dumps(options, indent=1), 0o640, group=USER)
    system.write(SETTINGS / "credential.json", (KIT / "credential.json").read_text(), 0o640, group=USER)


def install_service() -> None:
    unit = Path("/etc/systemd/system/edgemapo.service")
    system.write(unit, (KIT / unit.name).read_text())
    system.link(unit.parent / "multi-user.target.wants" / unit.name, unit)


def replace(new: Path, place: Path) -> None:
    os.sync()
    if place.is_dir() and not place.is_symlink():
        shutil.rmtree(place)
    else:
        place.unlink(missing_ok=True)
    new.rename(place)


def install(start: bool) -> None:
    manifest = json.loads((KIT / MANIFEST_FILE).read_bytes())
    check(manifest)
    os.umask(0o022)
    os.environ["PATH"] = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"
    names = list(manifest["sha256"])
    new = unpack(names, chosen_engine(names))
    create_user()
    install_settings(names)
    install_program(new)
    install_service()
    running = start and Path("/run/systemd/system").is_dir()
    system.configure(json.loads((KIT / SYSTEM_FILE).read_bytes()), running)
    os.sync()
    if running:
        system.run("systemctl", "daemon-reload")
        system.run("systemctl", "restart", "--no-block", "edgemapo.service")  # cloud-init must not wait on a unit
    when = "is starting" if running else "starts at the next boot"
    print(f"Installed edgemapo {manifest['version']} as {manifest['name']}. It {when}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-start", action="store_true", help="leave the service for the next boot to start")
    try:
        if not os.path.samefile(sys.executable, PYTHON):
            os.execv(PYTHON, [PYTHON, "-B", *sys.argv])
        install(start=not parser.parse_args().no_start)
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error.stderr}\nerror: {error.cmd[0]} ended with status {error.returncode}. Mend that and retry.")
    except OSError as error:
        sys.exit(f"error: {error}. Check the free space, or flash again.")


if __name__ == "__main__":
    main()
