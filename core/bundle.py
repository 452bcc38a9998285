"""The bundle: one zip file with a manifest, the weights and the graphs. It is never unpacked."""

import dataclasses
import hashlib
import json
import math
import mmap
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from .errors import UserError
from .files import PathLike, file_sha256, replacing
from .manifest import FORMAT, INT8_ZERO, Frozen, Manifest
from .method.layout import Layout
from .method.replay import read_weights
from .method.seeds import Floats
from .protocol.schema import parse

MAX_MANIFEST_BYTES = 16 << 20
MAX_GRAPH_BYTES = 256 << 20
MAX_TOKENIZER_BYTES = 64 << 20
TOKENIZER = "tokenizer.json"
INFERENCE, PREDICT, PLAIN_SGD, TRUNK = "inference", "predict", "sgd", "trunk"  # the graphs that belong to no layout
_MANIFEST, _WEIGHTS = "manifest.json", "weights.f32"
_NUMBERED_TASKS = ("motion", "cifar-cnn", "resnet18", "shakespeare-lstm", "transformer")  # built into 0.1.0


def kind_of(layout: str) -> str:
    """A layout of the sweep is named like `paper-k250`."""
    return layout.partition("-")[0]


def graph_member(engine: str, graph: str) -> str:
    return f"{engine}/{graph}"


def _whole(member: IO[bytes]) -> bytes:
    """By pieces: one `read()` inflates up to a gigabyte before it looks at the size that the member declares."""
    return b"".join(iter(lambda: member.read(1 << 20), b""))


def _mapped(shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
    """An array whose memory returns to the system when it is freed. malloc would keep that of a trunk's many."""
    size_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    return np.frombuffer(mmap.mmap(-1, size_bytes, access=mmap.ACCESS_COPY), dtype).reshape(shape)


def _with_rows_inferred(manifest: Manifest) -> Manifest:
    """Format 1 does not say how values and labels are meant, so the rest must tell what it can."""
    rows = manifest.rows
    pixels = not rows.columns and all(0 <= each <= 1 for each in (*rows.mean, *rows.std))
    rows = dataclasses.replace(rows, divided="uint8" if pixels else "none", numbered=manifest.name in _NUMBERED_TASKS)
    return dataclasses.replace(manifest, rows=rows)


class Bundle:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        if not self.path.is_file():
            raise UserError(f"There is no bundle at {path}. Make one with `edgemapo export`.")
        with self._member(_MANIFEST, MAX_MANIFEST_BYTES) as file:
            plain = json.loads(_whole(file))
            if isinstance(plain, dict) and plain.get("format") not in (1, FORMAT):
                raise UserError(
                    f"{path} has bundle format {plain.get('format')}, and this edgemapo reads up to {FORMAT}. "
                    "Upgrade edgemapo."
                )
            self.manifest = parse(Manifest, plain)
        if self.manifest.format == 1:
            self.manifest = _with_rows_inferred(self.manifest)

    @cached_property
    def sha256(self) -> bytes:
        return file_sha256(self.path)

    def layout(self, name: str) -> Layout:
        if name not in self.manifest.layouts:
            raise UserError(f"{self.path} has no layout {name!r}. Use one of: {', '.join(self.manifest.layouts)}.")
        return self.manifest.layouts[name]

    def graph(self, engine: str, name: str) -> bytes:
        return self._checked(graph_member(engine, name), MAX_GRAPH_BYTES)

    def tokenizer(self) -> bytes:
        """Only a bundle for text has one."""
        return self._checked(TOKENIZER, MAX_TOKENIZER_BYTES)

    def _checked(self, member: str, largest_bytes: int) -> bytes:
        with self._member(member, largest_bytes) as file:
            content = _whole(file)
            self._check(member, content)
        return content

    def initial_weights(self, into: Floats | None = None) -> Floats:
        weights = np.empty(self.manifest.weight_count, np.float32) if into is None else into
        with self._member(_WEIGHTS, weights.nbytes) as file:
            read_weights(file, weights)
            self._check(_WEIGHTS, weights.data)
        return weights

    def stored(self, tensor: Frozen) -> dict[str, NDArray[Any]]:
        """The arrays that hold a frozen tensor, as `Frozen.members` names them."""
        arrays = {name: _mapped(shape, dtype) for name, (dtype, shape) in tensor.members.items()}
        for name, array in arrays.items():
            with self._member(name, array.nbytes) as file:
                read_weights(file, flat := array.reshape(-1))
                self._check(name, flat.data)
        return arrays

    def trunk_weights(self) -> dict[str, NDArray[Any]]:
        read = (tensor for tensor in self.manifest.frozen if tensor.in_trunk)
        return {name: array for tensor in read for name, array in self.stored(tensor).items()}

    def frozen_values(self, tensor: Frozen) -> Floats:
        values, *scales = self.stored(tensor).values()
        return np.ascontiguousarray((values.T - np.float32(INT8_ZERO)) * np.outer(*scales)) if scales else values

    def graph_tensors(self, weights: Floats) -> list[Floats]:
        """The first inputs of every graph but the trunk: views of `weights` (d,), then frozen tensors."""
        return [*self.manifest.views(weights), *self._frozen_inputs]

    @cached_property
    def _frozen_inputs(self) -> list[Floats]:
        return [self.frozen_values(tensor) for tensor in self.manifest.frozen if tensor.is_input]

    def _check(self, member: str, content: bytes | memoryview) -> None:
        if hashlib.sha256(content).hexdigest() != self.manifest.sha256.get(member):
            raise ValueError(f"the checksum of {member} is wrong")

    @contextmanager
    def _member(self, name: str, largest_bytes: int) -> Iterator[IO[bytes]]:
        try:
            with zipfile.ZipFile(self.path) as archive, archive.open(name) as file:
                if (member := archive.getinfo(name)).file_size > largest_bytes:
                    raise ValueError(f"{name} is over the limit of {largest_bytes:,} bytes")
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # these inflate by pieces
                    raise ValueError(f"{name} has another compression than deflate")
                yield file
        except (
            zipfile.BadZipFile,
            zlib.error,
            KeyError,
            ValueError,
            EOFError,
            RuntimeError,
            OSError,
        ) as error:
            raise UserError(
                f"{self.path} is not a whole edgemapo bundle ({error}). Copy it again, or export it again."
            ) from None


def is_bundle(path: Path) -> bool:
    """Of any format."""
    try:
        with zipfile.ZipFile(path) as archive:
            return {_MANIFEST, _WEIGHTS} <= set(archive.namelist())
    except zipfile.BadZipFile:
        return False


def write_bundle(
    path: Path,
    manifest: Manifest,
    weights: Floats,
    graphs: Mapping[str, bytes],
    frozen: Mapping[str, NDArray[Any]],
) -> None:
    """`graphs` is keyed by `graph_member`, and `frozen` by `Frozen.members`. The same content gives the same file."""
    arrays = {name: array.reshape(-1).view(np.uint8).data for name, array in {_WEIGHTS: weights, **frozen}.items()}
    members = {**graphs, **arrays}
    sums = {name: hashlib.sha256(content).hexdigest() for name, content in members.items()}
    text = json.dumps(dataclasses.asdict(dataclasses.replace(manifest, sha256=sums)))
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, content in {_MANIFEST: text.encode(), **members}.items():
            level = 1 if name in arrays else None  # weights shrink by a quarter, and no further for more effort
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, level)
