"""A short digest of data, by which a resumed run knows that it has been given the same rows."""

import hashlib
from pathlib import Path

import numpy as np
import xxhash

from ...core.files import PathLike
from ...edge_client.data.source import survey
from ...edge_client.data.table import Indexed, Table, pieces


def data_digest(data: PathLike | Table | None) -> str:
    """Of the files' contents and their names within the folder, so the data may be moved. Empty for no data."""
    if data is None:
        return ""
    if isinstance(data, Table):
        return arrays_digest(*(column for column in (data.x, data.y, data.is_test, data.device) if column is not None))
    digest = xxhash.xxh3_64()
    for name in survey(data)[1]:
        if Path(data).is_dir():
            digest.update(bytes(Path(name).relative_to(data)))
        with open(name, "rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def arrays_digest(*arrays: Indexed) -> str:
    digest = xxhash.xxh3_64()
    for array in arrays:
        digest.update(repr(array.shape).encode())
        for _, piece in pieces(array):
            digest.update(np.asarray(piece, str if piece.dtype.hasobject else None).tobytes())
    return digest.hexdigest()
