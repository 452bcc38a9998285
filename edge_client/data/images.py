"""A folder with a folder of images for each class. Images are decoded a batch at a time."""

import zlib
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ...core.errors import UserError
from .held_out import is_held_out
from .table import Array, Table, UnreadableError

_SPLITS = {"train": False, "test": True, "val": True, "valid": True, "validation": True}


class Images:
    """uint8 rows (channels, height, width): each image upright, cropped about its centre and resized."""

    dtype = np.dtype(np.uint8)

    def __init__(self, files: list[str], shape: tuple[int, ...]) -> None:
        self._files, self.shape = files, (len(files), *shape)

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, rows: Array, /) -> Array:
        return np.stack([read_image(self._files[row], self.shape[1:]) for row in rows])


def read_image(path: str | Path, shape: tuple[int, ...] | None = None) -> Array:
    """An image as a uint8 row of `shape` or, without, of its own."""
    try:
        with Image.open(path) as stored:
            if shape:
                stored.draft(None, (side := max(shape[-2:]), side))  # a large JPEG is decoded at a fraction of its size
            image = ImageOps.exif_transpose(stored)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise UnreadableError(f"Cannot read the image {path}: {error}. Replace or remove it.") from None
    if image.mode.startswith("I;16"):  # Pillow's own conversion clips
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    shape = shape or (1 if Image.getmodebase(image.mode) == "L" else 3, image.height, image.width)
    image = image.convert("RGB" if shape[:-2] == (3,) else "L")
    pixels = np.asarray(ImageOps.fit(image, (shape[-1], shape[-2]), Image.Resampling.BILINEAR))
    return np.atleast_3d(pixels).transpose(2, 0, 1).reshape(shape)


def read_images(folder: Path, files: list[str], shape: tuple[int, ...] | None) -> Table:
    """The class folders may lie in `train` and `test`. Otherwise an image's name decides whether it is held out."""
    if shape and (len(shape) < 2 or shape[:-2] not in ((), (1,), (3,))):
        raise UserError(f"{folder} holds images, and the model takes rows of {shape}. Export it with this data.")
    tops = {Path(file).relative_to(folder).parts[0].lower() for file in files}
    is_split = "train" in tops and tops <= _SPLITS.keys()
    labels: dict[str, int] = {}
    y, keys = np.empty(len(files), np.int32), np.empty(len(files), np.int64)
    for row, file in enumerate(files):
        parts = Path(file).relative_to(folder).parts
        if len(parts) < 2 + is_split:
            raise UserError(f"{file} has no class. Put each image in a folder named after its class.")
        y[row] = labels.setdefault(parts[is_split], len(labels))
        keys[row] = _SPLITS[parts[0].lower()] if is_split else zlib.crc32(parts[-1].encode(errors="replace"))
    is_test = keys > 0 if is_split and len(tops) > 1 else None
    if is_split and is_test is None:
        return read_images(folder / Path(files[0]).relative_to(folder).parts[0], files, shape)
    x = Images(files, shape or read_image(files[0]).shape)
    return Table(x, y, is_test, source=str(folder), labels=tuple(labels), held_out=is_held_out(keys))
