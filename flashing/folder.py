"""A kit in a plain folder, which may hold an earlier kit and files of the user's own."""

import json
from pathlib import Path

from ..core.errors import UserError
from .kit import Kit, write_files
from .on_device.handover import DATA_FOLDER, remove, sha256, unchanged
from .on_device.install import MANIFEST_FILE

# What a client that ran from the folder may have read or written.
_DEVICE_FILES = (f"{DATA_FOLDER}/**/*", "*.np[yz]", "*.[ct]sv", "**/client.log")


class KitFolder:
    """Making one checks that `kit` can replace what is there, and changes nothing."""

    def __init__(self, folder: Path, kit: Kit, name: str) -> None:
        self._folder, self._kit = folder, kit
        former, hashes = _manifest(folder) if (folder / MANIFEST_FILE).exists() else (name, {})
        data = {file: digest for file, digest in hashes.items() if file.startswith(f"{DATA_FOLDER}/")}
        # 0.1.0 could ship the fleet's folder, which changed between being hashed and being copied.
        fleets = tuple(file.removesuffix("fleet.json") for file in data if file.endswith("/fleet.json"))
        data |= {file: sha256(folder / file) for file in data if file.startswith(fleets) and (folder / file).is_file()}
        self._old_data = unchanged(folder, data)
        self._old_wheels = [
            path for path in folder.glob("wheels/*") if f"wheels/{path.name}" in hashes.keys() - kit.keys()
        ]
        in_the_way = {folder / file for file in kit if file.startswith(f"{DATA_FOLDER}/")}
        if former != name:
            in_the_way |= {path for pattern in _DEVICE_FILES for path in folder.glob(pattern)}
        for path in sorted(in_the_way.difference(self._old_data)):
            if path.is_file() or path.is_symlink():
                raise UserError(
                    f"{path} is in the kit of {former}, but was added or changed after it was flashed. "
                    f"Move it away, or give {name} a new folder."
                )

    def write(self) -> None:
        folder, kit = self._folder, self._kit
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)
        remove([*self._old_data, *self._old_wheels], folder)
        # The manifest goes first, so that an interrupted folder is still known as a kit.
        write_files({MANIFEST_FILE: kit[MANIFEST_FILE]} | kit, folder)


def _manifest(folder: Path) -> tuple[str, dict[str, str]]:
    """The device's name, and the hash of each file that was written."""
    try:
        manifest = json.loads((folder / MANIFEST_FILE).read_bytes())
        return manifest["name"], dict(manifest["sha256"])
    except ValueError, KeyError, TypeError:
        raise UserError(f"{folder / MANIFEST_FILE} is damaged, or is not a kit's. Give a new folder.") from None
