"""Flips and crops. A number names each view of an image, so that what is computed from a view can be kept."""

import numpy as np

from ....core.method import seeds
from ..table import Array

_MARGIN = 1 / 8  # of the height and the width


def augment(images: Array, views: Array) -> None:
    """Change images (n, ..., height, width) in place. An odd view is mirrored, and one above 1 is cropped off-centre.

    Where a crop reaches past the edge, the image is reflected.
    """
    for image, view in zip(images, views.tolist(), strict=True):
        shares = 2 * seeds.uniform(2, "view", view) - 1 if view > 1 else np.zeros(2)
        down, across = (_shifted(length, share) for length, share in zip(image.shape[-2:], shares, strict=True))
        image[...] = image[..., down[:, None], across[::-1] if view % 2 else across]


def _shifted(length: int, share: float) -> Array:
    places = abs(np.arange(length) + round(float(share) * _MARGIN * length))
    return length - 1 - abs(length - 1 - places)
