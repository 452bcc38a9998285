"""One image file as the pixels that a viewer would show."""

import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, ImageStat

from ....core.notices import notice
from ..table import Array, UnreadableError
from .folder import Medium

_ENDS = {b"\xff\xd8\xff": b"\xff\xd9", b"\x89PN": b"IEND\xaeB`\x82"}  # of a JPEG and a PNG, by their first bytes
_LIGHT_INK = 191  # a brightness above which ink would be faint on white


def read_image(path: str | Path, shape: tuple[int, ...] | None = None) -> Array:
    """An image as a uint8 row of its own shape, or upright, cropped about its centre and resized to `shape`."""
    try:
        with Image.open(path) as stored:
            if shape:
                stored.draft(None, (side := max(shape[-2:]), side))  # a large JPEG is decoded at a fraction of its size
            image = ImageOps.exif_transpose(stored)
        shape = shape or (1 if Image.getmodebase(image.mode) == "L" else 3, image.height, image.width)
        image = _opaque(_with_8_bits(image)).convert("RGB" if shape[:-2] == (3,) else "L")
    except MemoryError:
        raise
    except Exception as error:  # damage surfaces in Pillow's decoders as errors of many classes
        raise UnreadableError(
            f"Cannot read the image {path}: {error}. Replace or remove it.", notice=notice("images damaged", files=1)
        ) from None
    pixels = np.asarray(ImageOps.fit(image, (shape[-1], shape[-2]), Image.Resampling.BILINEAR))
    return np.atleast_3d(pixels).transpose(2, 0, 1).reshape(shape)


def looks_whole(path: str) -> bool:
    """Whether a JPEG or PNG begins and ends as it should. Decoding every photo would take a Pi minutes."""
    try:
        with open(path, "rb", buffering=0) as file:
            if end := _ENDS.get(file.read(3)):
                file.seek(-len(end), os.SEEK_END)
                return file.read() == end
    except OSError:
        pass
    return False


def _with_8_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips. 32 bits have no agreed white, so it is the least of the usual ones that fits."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.nan_to_num(np.asarray(image))
    if image.mode == "F" and values.max() <= 1:
        grey = np.rint(values * 255)
    elif image.mode in ("I", "F") and values.max() <= 255:
        grey = values
    else:
        grey = values // 256
    shallow = Image.fromarray(grey.clip(0, 255).astype(np.uint8))
    if "transparency" in image.info:
        shallow.putalpha(Image.fromarray(values != image.info["transparency"]))
    return shallow


def _opaque(image: Image.Image) -> Image.Image:
    """What is transparent becomes white or, behind light ink, black."""
    if not image.has_transparency_data:
        return image
    image = image.convert("RGBA")
    alpha = image.getchannel("A")
    ink = ImageStat.Stat(image.convert("L"), alpha)
    paper = Image.new("RGB", image.size, "black" if ink.count[0] and ink.mean[0] > _LIGHT_INK else "white")
    paper.paste(image, mask=alpha)
    return paper


def images() -> Medium:
    return Medium(
        noun="image",
        dtype=np.dtype(np.uint8),
        read=read_image,
        looks_whole=looks_whole,
        damage=lambda count: notice("images damaged", files=count),
    )
