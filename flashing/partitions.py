"""A FAT boot partition: mounted, or inside an image file, where mtools reaches it without root."""

import lzma
import os
import re
import shutil
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ..core.errors import UserError

_FAT_TYPES = (0x01, 0x04, 0x06, 0x0B, 0x0C, 0x0E, 0xEF)
_SECTOR_BYTES, _BLOCK_BYTES = 512, 1 << 20


@dataclass(frozen=True)
class Mounted:
    folder: Path

    def read(self, name: str) -> bytes | None:
        return None if self.size_bytes(name) is None else (self.folder / name).read_bytes()

    def size_bytes(self, name: str) -> int | None:
        return (self.folder / name).stat().st_size if (self.folder / name).is_file() else None

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.folder).free

    def __str__(self) -> str:
        return str(self.folder)


@dataclass(frozen=True)
class InImage:
    image: Path
    offset_bytes: int
    title: str

    def read(self, name: str) -> bytes | None:
        result = self._mtools("mtype", f"::{name}", check=False)
        return None if result.returncode else result.stdout

    def size_bytes(self, name: str) -> int | None:
        content = self.read(name)
        return None if content is None else len(content)

    def free_bytes(self) -> int:
        found = re.search(rb"([\d ]+) bytes free", self._mtools("mdir", "::").stdout)
        return int(found[1].replace(b" ", b"")) if found else 0

    def write(self, name: str, source: Path) -> None:
        self._mtools("mcopy", "-D", "o", str(source), f"::{name}")

    def _mtools(self, program: str, *arguments: str, check: bool = True) -> subprocess.CompletedProcess[bytes]:
        if not shutil.which(program):
            raise UserError("Editing an image needs mtools. Run `sudo apt install mtools` or `brew install mtools`.")
        result = subprocess.run(
            [program, "-i", f"{self.image.absolute()}@@{self.offset_bytes}", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=os.environ | {"MTOOLS_SKIP_CHECK": "1"},
        )
        if check and result.returncode:
            cause = " ".join(result.stderr.decode(errors="replace").split())
            raise UserError(f"Cannot use the boot partition of {self}: {cause}. Download the image again.")
        return result

    def __str__(self) -> str:
        return self.title


def boot_extent(image: Path) -> tuple[int, int]:
    """Where the first FAT partition starts and ends, in bytes."""
    with _opened(image) as file:
        table = _read(file, _SECTOR_BYTES, image)
    if table[510:] == b"\x55\xaa":
        for kind, start, count in struct.iter_unpack("<4xB3xII", table[446:510]):
            if kind in _FAT_TYPES:
                return start * _SECTOR_BYTES, (start + count) * _SECTOR_BYTES
    raise UserError(f"{image} has no FAT boot partition. Give a Pi OS or Ubuntu image for the Raspberry Pi.")


def copy_image(image: Path, copy: IO[bytes], limit_bytes: int | None = None) -> None:
    """Unpacked, and with holes for runs of zeros."""
    with _opened(image) as file:
        while (limit_bytes is None or copy.tell() < limit_bytes) and (block := _read(file, _BLOCK_BYTES, image)):
            if block == bytes(len(block)):
                copy.seek(len(block), os.SEEK_CUR)
            else:
                copy.write(block)
    copy.truncate()
    copy.flush()


def _opened(image: Path) -> IO[bytes]:
    return lzma.open(image) if image.suffix.lower() == ".xz" else image.open("rb")


def _read(file: IO[bytes], count: int, image: Path) -> bytes:
    try:
        return file.read(count)
    except lzma.LZMAError, EOFError:
        raise UserError(f"{image} is damaged or cut short. Download it again.") from None
