"""The bundle: one zip file with a manifest, the initial weights and the graphs. It is never unpacked."""

import dataclasses
import hashlib
import json
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Literal

import numpy as np

from .errors import UserError
from .files import PathLike, file_sha256, replacing
from .method.layout import Layout
from .method.replay import read_weights
from .method.seeds import Floats
from .protocol.schema import parse
from .rows import Rows

FORMAT = 2
MAX_WEIGHTS = 1 << 29
MAX_MANIFEST_BYTES = 16 << 20
MAX_GRAPH_BYTES = 256 << 20
INFERENCE, PREDICT, PLAIN_SGD = "inference", "predict", "sgd"  # the graphs that belong to no layout
_MANIFEST, _WEIGHTS = "manifest.json", "weights.f32"
_NUMBERED_TASKS = ("motion", "cifar-cnn", "resnet18", "shakespeare-lstm", "transformer")  # built into 0.1.0


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    role: Literal["trained", "statistics", "frozen"] = "trained"

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Manifest:
    """`tensors` lie end to end in the weights. `rates` gives each layout's default step size.

    A batch goes through the graphs in `slices`, each with `noise_size` random numbers.
    `aliases` and `counters` complete the module's state: other names
    of tied tensors, and whole numbers such as BatchNorm's count of batches.
    `scratch_bytes` is the most that each graph's intermediate values take at once, in its order of nodes.
    `class_shares` are those of the sample's labels, or empty if there was no sample.
    """

    name: str
    rows: Rows
    batch_rows: int
    tensors: tuple[Tensor, ...]
    layouts: dict[str, Layout]
    rates: dict[str, float]
    noise_size: int = 0
    slices: int = 1
    aliases: dict[str, str] = field(default_factory=dict)
    counters: dict[str, int] = field(default_factory=dict)
    scratch_bytes: dict[str, int] = field(default_factory=dict)
    class_shares: tuple[float, ...] = ()
    sha256: dict[str, str] = field(default_factory=dict)
    format: int = FORMAT

    def __post_init__(self) -> None:
        if any(length < 1 for shape in (self.rows.shape, *(t.shape for t in self.tensors)) for length in shape):
            raise ValueError("a shape is empty")
        if not 0 < self.slices <= self.batch_rows or self.noise_size < 0:
            raise ValueError("the batch is empty")
        if len(self.class_shares) not in (0, len(self.rows.classes)) or not all(s > 0 for s in self.class_shares):
            raise ValueError("each class needs a share above 0")
        if not 0 < self.weight_count <= MAX_WEIGHTS:
            raise ValueError(f"a model must have 1 to {MAX_WEIGHTS:,} weights")
        for name, layout in self.layouts.items():
            if sum(block.size for block in layout.blocks) != self.weight_count or name not in self.rates:
                raise ValueError(f"layout {name} does not fit the model")

    @cached_property
    def weight_count(self) -> int:
        return sum(tensor.size for tensor in self.tensors)

    @property
    def parameters(self) -> int:
        return sum(tensor.size for tensor in self.tensors if tensor.role != "statistics")

    @property
    def graph_rows(self) -> int:
        return self.batch_rows // self.slices

    def memory(self, graph: str) -> dict[str, int]:
        """The bytes that running `graph` adds to an idle client, by what they hold. Computed, not measured."""
        layout = self.layouts.get(graph)
        return {
            "weights": 4 * self.weight_count,
            "activations": self.scratch_bytes.get(graph, 0)
            + 4 * (self.graph_rows * math.prod(self.rows.shape) + self.noise_size),
            "a": 4 * layout.a_size if layout else 0,
            "b": 3 * 4 * layout.k if layout else 0,  # B, its gradient and its step sizes
        }

    def views(self, weights: Floats) -> list[Floats]:
        """Each tensor as a view of `weights` (d,)."""
        pieces = np.split(weights, np.cumsum([tensor.size for tensor in self.tensors])[:-1])
        return [piece.reshape(tensor.shape) for piece, tensor in zip(pieces, self.tensors, strict=True)]


def kind_of(layout: str) -> str:
    """A layout of the sweep is named like `paper-k250`."""
    return layout.partition("-")[0]


def graph_member(engine: str, graph: str) -> str:
    return f"{engine}/{graph}"


def _whole(member: IO[bytes]) -> bytes:
    """By pieces: one `read()` inflates up to a gigabyte before it looks at the size that the member declares."""
    return b"".join(iter(lambda: member.read(1 << 20), b""))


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
        member = graph_member(engine, name)
        with self._member(member, MAX_GRAPH_BYTES) as file:
            graph = _whole(file)
            self._check(member, graph)
        return graph

    def initial_weights(self, into: Floats | None = None) -> Floats:
        weights = np.empty(self.manifest.weight_count, np.float32) if into is None else into
        with self._member(_WEIGHTS, weights.nbytes) as file:
            read_weights(file, weights)
            self._check(_WEIGHTS, weights.data)
        return weights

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


def write_bundle(path: Path, manifest: Manifest, weights: Floats, graphs: Mapping[str, bytes]) -> None:
    """`graphs` is keyed by `graph_member`. The same content gives the same file."""
    members = {**graphs, _WEIGHTS: weights.view(np.uint8).data}
    sums = {name: hashlib.sha256(content).hexdigest() for name, content in members.items()}
    text = json.dumps(dataclasses.asdict(dataclasses.replace(manifest, sha256=sums)))
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, content in {_MANIFEST: text.encode(), **members}.items():
            level = 1 if name == _WEIGHTS else None  # weights shrink by a quarter, and no further for more effort
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, level)
