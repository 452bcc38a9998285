"""Which of the named recordings are held out."""

import zlib
from collections import defaultdict

import numpy as np

from . import is_held_out

LEAST_RECORDINGS = 4


class Recordings:
    """A fifth of all names are held out, which often leaves a device with a few recordings none.

    Such a device holds out its fourth recording or, if that begins with a new class, the first later one that does not.
    """

    def __init__(self) -> None:
        self._sides: dict[object, dict[str, bool]] = defaultdict(dict)
        self._labels: dict[object, set[object]] = defaultdict(set)

    def is_held_out(self, device: object, name: str, label: object) -> bool:
        sides, labels = self._sides[device], self._labels[device]
        if name not in sides:
            is_needed = len(sides) + 1 >= LEAST_RECORDINGS and label in labels and not any(sides.values())
            sides[name] = is_needed or bool(is_held_out(np.array(zlib.crc32(name.encode()))))
            labels.add(label)
        return sides[name]
