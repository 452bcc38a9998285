"""Where a kit goes. `plan` checks everything and changes nothing; the plan's `write` does the rest."""

import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import UserError
from ..core.files import replacing
from ..core.mqtt.credential import Credential
from ..core.outputs import check_output
from . import boot
from .data.selection import DeviceData
from .device import DeviceSetup
from .folder import KitFolder
from .kit import Kit, archive_bytes, linux_kit, size_bytes, write_archive, write_files
from .on_device.install import MANIFEST_FILE
from .partitions import InImage, Mounted, boot_extent, copy_image
from .ssh import Host
from .wheels import DEFAULT_PYTHON, Platform

_BOOT_LABELS = ("bootfs", "system-boot")
_ERASED_BYTES = 1 << 20
_SPARE_BYTES = 1 << 19  # for whole clusters, and for the first boot's log


@dataclass(frozen=True)
class Request:
    """`python` and `machine` overrule what is detected."""

    device: DeviceSetup
    credential: Credential
    data: DeviceData | None = None
    python: str | None = None
    machine: str | None = None
    reads_text: bool = False

    def kit(self, python: str | None, machine: str = "aarch64") -> tuple[Platform, Kit]:
        if not (python := self.python or python):
            raise UserError("The card does not show its Python. Add --python 3.11 for Bookworm, or 3.13 for Trixie.")
        platform = Platform(python, self.machine or machine)
        return platform, linux_kit(self.device, self.credential, self.data, platform, reads_text=self.reads_text)


@dataclass(frozen=True)
class FlashPlan:
    """`data_files` are the names of the data files in the kit. With `data_is_cut`, other devices' rows are left out."""

    destination: str
    system: str
    platform: Platform
    kit_bytes: int
    next_step: str
    write: Callable[[], None]
    data_files: tuple[str, ...] = ()
    data_is_cut: bool = False


def plan(target: str, request: Request, *, out: Path | None = None, ssh_config: Path | None = None) -> FlashPlan:
    path = Path(target)
    if "://" not in target and path.name.lower().endswith((".img", ".img.xz")):
        return _image(path, out or Path(f"{request.device.name}.img"), request)
    if out is not None:
        raise UserError(f"--out names a new image, and {target} is not an .img or .img.xz file. Leave it out.")
    if "://" in target:
        return _host(Host(target, ssh_config), request)
    if path.exists() and not path.is_dir():
        raise UserError(f"{path} is no folder, .img or .img.xz file. For a card, give its mounted boot partition.")
    unused = not path.exists() or not (any(path.iterdir()) or path.is_mount())
    if (path / MANIFEST_FILE).is_file() or (unused and path.name not in _BOOT_LABELS):
        return _folder(path, request)
    return _card(Mounted(path), request)


def _folder(folder: Path, request: Request) -> FlashPlan:
    platform, kit = request.kit(DEFAULT_PYTHON)
    _check_room(folder, _free_bytes(folder), size_bytes(kit))
    write = KitFolder(folder, kit, request.device.name).write
    step = "Copy the folder to the device, and there run: sudo python3 install.py"
    return FlashPlan(str(folder), "a plain folder", platform, size_bytes(kit), step, write)


def _host(host: Host, request: Request) -> FlashPlan:
    python, machine, free_bytes = host.probe()
    platform, kit = request.kit(python, machine)
    _check_room(host, free_bytes, 5 * size_bytes(kit))  # the kit, and its wheels unpacked
    step = "If it does not join, run there: sudo edgemapo doctor"
    return FlashPlan(str(host), "a running system", platform, size_bytes(kit), step, lambda: host.install(kit))


def _card(card: Mounted, request: Request) -> FlashPlan:
    system, platform, kit, edits = _boot_changes(card, request)
    if not os.access(card.folder, os.W_OK):
        raise UserError(f"{card} is read-only. Unlock the card, or mount it for writing.")

    def write() -> None:
        _erase(card.folder / boot.ARCHIVE)  # first, since there may be no room for two
        with replacing(card.folder / boot.ARCHIVE, 0o600) as file:
            write_archive(kit, file)
        write_files(edits, card.folder)

    return FlashPlan(
        str(card), system.title, platform, size_bytes(kit), "Eject the card and boot the Pi from it.", write
    )


def _image(image: Path, out: Path, request: Request) -> FlashPlan:
    start, end = boot_extent(image)
    if out.suffix != ".img" or not out.parent.is_dir() or (out.exists() and not out.is_file()):
        raise UserError(f"Cannot write {out}. Give --out a file that ends in .img, in a folder that exists.")
    if out.exists() and out.samefile(image):
        raise UserError(f"{image} is never changed. Name a new image with --out.")
    check_output(out, "a flashed image", _is_flashed)
    with tempfile.NamedTemporaryFile() as head:
        copy_image(image, head, end)
        system, platform, kit, edits = _boot_changes(InImage(Path(head.name), start, str(image)), request)

    def write() -> None:
        with tempfile.TemporaryDirectory(prefix=".edgemapo-", dir=out.parent) as name:
            staged = Path(name).absolute()
            with replacing(aside := staged / "card.img", 0o600) as file:
                copy_image(image, file)
            _erase_in_image(InImage(aside, start, str(out)), staged)
            with (staged / boot.ARCHIVE).open("wb") as archive:
                write_archive(kit, archive)
            write_files(edits, staged)
            for changed in (boot.ARCHIVE, *edits):
                InImage(aside, start, str(out)).write(changed, staged / changed)
            aside.replace(out)

    step = "Write it to a card, with Imager's own settings turned off."
    return FlashPlan(str(out), system.title, platform, size_bytes(kit), step, write)


def _is_flashed(image: Path) -> bool:
    try:
        start, _ = boot_extent(image)
    except UserError:
        return False
    return InImage(image, start, str(image)).size_bytes(boot.ARCHIVE) is not None


def _erase(archive: Path) -> None:
    """FAT leaves a deleted file's bytes readable, and an earlier kit may be another device's."""
    if archive.exists():
        with archive.open("r+b") as file:
            for _ in range(archive.stat().st_size // _ERASED_BYTES):
                file.write(bytes(_ERASED_BYTES))
            file.write(bytes(archive.stat().st_size % _ERASED_BYTES))
            file.flush()
            os.fsync(file.fileno())
        archive.unlink()


def _erase_in_image(partition: InImage, scratch: Path) -> None:
    """mtools cannot write in place, so an earlier kit is replaced by zeros that fill all the free space."""
    if (old_bytes := partition.size_bytes(boot.ARCHIVE)) is not None:
        with (zeros := scratch / "zeros").open("wb") as file:
            file.truncate(partition.free_bytes() + old_bytes)
        partition.write(boot.ARCHIVE, zeros)


def _boot_changes(card: boot.Partition, request: Request) -> tuple[boot.System, Platform, Kit, dict[str, bytes]]:
    system = boot.detect(card)
    edits = boot.first_boot_files(card, system, request.device)
    platform, kit = request.kit(system.python)
    _check_room(card, card.free_bytes() + (card.size_bytes(boot.ARCHIVE) or 0), archive_bytes(kit))
    return system, platform, kit, edits


def _free_bytes(path: Path) -> int:
    return shutil.disk_usage(next(place for place in (path, *path.absolute().parents) if place.exists())).free


def _check_room(place: object, free_bytes: int, needed_bytes: int) -> None:
    if free_bytes < (needed_bytes := needed_bytes + _SPARE_BYTES):
        raise UserError(
            f"{place} is too full: it has {free_bytes / 1e6:.1f} MB free, and the kit needs {needed_bytes / 1e6:.1f}. "
            "Make room, or leave the data out and use --data-path."
        )
