"""Puts a kit's data on a device, and takes away what an earlier kit brought. Termux runs: handover.py KIT HOME

A file is deleted only if a kit brought it and it is unchanged. Any other that is in the way is set aside.
"""

import hashlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

DATA_FOLDER = "data"
_RECORD_FILE, _RECORD_FORMAT = "shipped.json", 1


@dataclass(frozen=True, kw_only=True)
class Places:
    """Where an installation keeps things. `default_data` is what the client reads if no kit names any data."""

    settings: Path
    data: Path
    default_data: Path
    state: Path
    set_aside: Path


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def unchanged(folder: Path, hashes: Mapping[str, str]) -> list[Path]:
    """Those of the named files that are as they were written. One that is reached by a link is somebody's own."""
    real = folder.resolve()
    inside = [name for name in hashes if (real / name).is_file() and (real / name).resolve() == real / name]
    return [folder / name for name in inside if sha256(folder / name) == hashes[name]]


def remove(files: list[Path], folder: Path) -> None:
    """With the folders that this empties, since their names are data too. `folder` itself stays."""
    for file in files:
        file.unlink()
        for parent in file.parents:
            if parent == folder or not _is_empty(parent):
                break
            parent.rmdir()


def former_name(kit: Path, places: Places) -> str | None:
    """The name under which the device is installed, if the kit is for another."""
    installed = _read(places.settings / "credential.json").get("name")
    return None if installed == _read(kit / "credential.json")["name"] else installed


def hand_over(kit: Path, names: list[str], places: Places) -> dict[str, Any]:
    """Install the data among the kit's files `names`, and return the client's options.

    Under the same name, what the kit does not bring stays. Under another, the data and the state go.
    The caller installs the credential afterwards, so that an interrupted change of name is seen again.
    """
    kept, given = _read(places.settings / "client.json"), _read(kit / "client.json")
    old_place = places.settings / kept.get("data", places.default_data)
    incoming = {name.partition("/")[2]: kit / name for name in names if name.startswith(f"{DATA_FOLDER}/")}
    if incoming:
        given["data"] = str(places.data / Path(given["data"]).name)
    former = former_name(kit, places)
    options = {"data": str(places.default_data)} | kept
    if former:
        options["data"] = str(places.default_data)
    options |= given
    if not (former or incoming):
        return options

    staged = places.data / ".new"  # first, so that a full card loses nothing
    shutil.rmtree(staged, ignore_errors=True)
    for name, file in incoming.items():
        (staged / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, staged / name)
    hashes, record = {name: sha256(file) for name, file in incoming.items()}, places.settings / _RECORD_FILE
    os.sync()
    remove(unchanged(places.data, _read(record).get("sha256", {})), places.data)
    remove(unchanged(places.data, hashes), places.data)
    new_place = Path(options["data"])
    if former:
        _clear_state(places.state, keep=[old_place, new_place])
        if not new_place.is_relative_to(old_place) and places.data in old_place.parents:
            _set_aside(old_place, places)
    if incoming or "data" not in given:  # with --data-path, the user says that what lies there is this device's
        _set_aside(new_place, places)
    (aside := record.with_suffix(".new")).write_text(json.dumps({"format": _RECORD_FORMAT, "sha256": hashes}))
    aside.replace(record)
    if incoming:
        (staged / new_place.name).rename(new_place)
        staged.rmdir()
    return options


def _clear_state(folder: Path, *, keep: list[Path]) -> None:
    for path in folder.glob("*"):
        if any(place.is_relative_to(path) for place in keep):
            continue
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


def _set_aside(path: Path, places: Places) -> None:
    if os.path.lexists(path):
        places.set_aside.mkdir(0o700, exist_ok=True)
        moved = shutil.move(path, tempfile.mkdtemp(prefix="", dir=places.set_aside))
        print(f"{path} was not known to be from a kit, so it is now {moved}. Delete it if you do not need it.")


def _is_empty(folder: Path) -> bool:
    with os.scandir(folder) as entries:
        return next(entries, None) is None


def _read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.exists() else {}


def _hand_over_in_termux(kit: Path, home: Path) -> None:
    settings = home / "kit"
    places = Places(
        settings=settings,
        data=settings / DATA_FOLDER,
        default_data=settings / "data.npz",
        state=home / "state",
        set_aside=home / "set-aside",
    )
    options = hand_over(kit, json.loads((kit / "data.json").read_bytes()), places)
    (home / "client.json").write_text(json.dumps(options))
    (home / "client.json").replace(settings / "client.json")


if __name__ == "__main__":
    _hand_over_in_termux(*map(Path, sys.argv[1:]))
