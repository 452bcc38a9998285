"""A kit as a map from file names to contents, and the two forms in which it is written."""

import hashlib
import io
import json
import shutil
import tarfile
import zipfile
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import IO

from .. import core
from ..core.files import file_sha256, replacing
from ..core.mqtt.credential import Credential
from ..edge_client.service.kit import CREDENTIAL_FILE, OPTIONS_FILE, Options
from .data.selection import DeviceData
from .device import DeviceSetup
from .on_device.handover import DATA_FOLDER
from .on_device.install import FORMAT, MANIFEST_FILE, SYSTEM_FILE
from .wheels import Platform, wheels

Kit = dict[str, bytes | Path]
PACKAGE = Path(__file__).parents[1]


def on_device(name: str) -> bytes:
    return files(f"{__package__}.on_device").joinpath(name).read_bytes()


def client_files(device: DeviceSetup, credential: Credential, data: DeviceData | None) -> Kit:
    """What a device needs whatever its system: our code, its credential, its options and its data."""
    kit: Kit = {"edgemapo.zip": _code(), CREDENTIAL_FILE: credential.to_json().encode()}
    # Only the options that were given, so that an upgrade keeps the others.
    options = {**device.options, "format": Options.format}
    if data is not None:
        options["data"] = f"{DATA_FOLDER}/{data.place}"
        kit |= {f"{DATA_FOLDER}/{name}": path for name, path in data.files.items()}
    elif device.data_path is not None:
        options["data"] = device.data_path
    return kit | {OPTIONS_FILE: json.dumps(options, indent=1).encode()}


def linux_kit(
    device: DeviceSetup,
    credential: Credential,
    data: DeviceData | None,
    platform: Platform,
    *,
    reads_text: bool = False,
) -> Kit:
    """The client's files, with wheels and an installer for a Debian-like system."""
    kit = client_files(device, credential, data)
    needed = wheels(platform, device.options.get("engine", Options.engine), reads_text=reads_text)
    kit |= {f"wheels/{wheel.name}": wheel for wheel in needed}
    kit |= {name: on_device(name) for name in ("install.py", "handover.py", "system.py", "edgemapo.service")}
    kit[SYSTEM_FILE] = json.dumps(device.system_settings(), indent=1).encode()
    manifest = {
        "format": FORMAT,
        "version": core.VERSION,
        "name": device.name,
        "python": platform.python,
        "machine": platform.machine,
        "sha256": {name: _sha256(content).hex() for name, content in kit.items()},
    }
    return kit | {MANIFEST_FILE: json.dumps(manifest, indent=1).encode()}


def size_bytes(kit: Mapping[str, bytes | Path]) -> int:
    return sum(map(_length, kit.values()))


def archive_bytes(kit: Kit) -> int:
    """No less than what `write_archive` writes."""
    return size_bytes(kit) + 2560 * len(kit) + 2 * tarfile.RECORDSIZE


def write_archive(kit: Kit, file: IO[bytes]) -> None:
    """As tar, which keeps the file names that FAT would refuse or confuse."""
    with tarfile.open(fileobj=file, mode="w|") as archive:
        for name, content in kit.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = _length(content), 0o600
            with _opened(content) as source:
                archive.addfile(entry, source)


def write_files(kit: Mapping[str, bytes | Path], folder: Path) -> None:
    for name, content in kit.items():
        (folder / name).parent.mkdir(0o700, parents=True, exist_ok=True)
        with _opened(content) as source, replacing(folder / name, 0o600) as file:
            shutil.copyfileobj(source, file)


def _code() -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        sources = [PACKAGE / "__init__.py", *(PACKAGE / "core").rglob("*.py"), *(PACKAGE / "edge_client").rglob("*.py")]
        for path in sorted(sources):
            name = Path("edgemapo", path.relative_to(PACKAGE)).as_posix()
            archive.writestr(zipfile.ZipInfo(name), path.read_bytes(), zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def _opened(content: bytes | Path) -> IO[bytes]:
    return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)


def _length(content: bytes | Path) -> int:
    return content.stat().st_size if isinstance(content, Path) else len(content)


def _sha256(content: bytes | Path) -> bytes:
    return file_sha256(content) if isinstance(content, Path) else hashlib.sha256(content).digest()
