"""What a bundle says of its model."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from .method.layout import Layout
from .method.seeds import Floats
from .rows import Rows

FORMAT = 2
MAX_WEIGHTS = 1 << 29
INT8_ZERO = 128


@dataclass(frozen=True)
class Tensor:
    """Only format 1 has frozen ones here. Since then they are kept apart, as `Frozen`."""

    name: str
    shape: tuple[int, ...]
    role: Literal["trained", "statistics", "frozen"] = "trained"

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Frozen:
    """A tensor that never changes. It is in the bundle alone, and in no digest or snapshot.

    The trunk may read it, and the other graphs may take it as an input, after the tensors that move.
    With `int8`, it is a matrix, and each weight is (code - INT8_ZERO) times the scales of its row and its column.
    """

    name: str
    shape: tuple[int, ...]
    is_parameter: bool = True
    is_input: bool = False
    in_trunk: bool = False
    int8: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def members(self) -> dict[str, tuple[str, tuple[int, ...]]]:
        """The type and shape of each array that holds it, by its name in the bundle and in the trunk."""
        if not self.int8:
            return {f"frozen/{self.name}": ("float32", self.shape)}
        return {
            f"codes/{self.name}": ("uint8", self.shape[::-1]),
            f"row-scales/{self.name}": ("float32", self.shape[:1]),
            f"column-scales/{self.name}": ("float32", self.shape[1:]),
        }

    @property
    def stored_bytes(self) -> int:
        return sum(np.dtype(dtype).itemsize * math.prod(shape) for dtype, shape in self.members.values())


@dataclass(frozen=True)
class Head:
    """A last Linear layer that the first round solves in closed form. Its tensors are places in `Manifest.tensors`.

    It is left as it is if the fleet lacks one of the classes that it `knows` from an earlier run.
    """

    weight: int
    bias: int
    knows: tuple[int, ...] = ()


@dataclass(frozen=True)
class Manifest:
    """`tensors` lie end to end in the weights. `rates` gives each layout's default step size.

    A batch goes through the graphs in `slices`, each with `noise_size` random numbers.
    `aliases` and `counters` complete the module's state: other names
    of tied tensors, and whole numbers such as BatchNorm's count of batches.
    `scratch_bytes` is the most that each graph's intermediate values take at once, in its order of nodes.
    `class_shares` are those of the sample's labels, or empty if there was no sample.
    With `features`, a frozen trunk turns each row into that many numbers, which the other graphs take as their x.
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
    frozen: tuple[Frozen, ...] = ()
    features: int = 0
    head: Head | None = None
    sha256: dict[str, str] = field(default_factory=dict)
    format: int = FORMAT

    def __post_init__(self) -> None:
        if any(
            length < 1
            for shape in (self.rows.shape, *(t.shape for t in (*self.tensors, *self.frozen)))
            for length in shape
        ):
            raise ValueError("a shape is empty")
        if not 0 < self.slices <= self.batch_rows or self.noise_size < 0:
            raise ValueError("the batch is empty")
        if len(self.class_shares) not in (0, len(self.rows.classes)) or not all(s > 0 for s in self.class_shares):
            raise ValueError("each class needs a share above 0")
        if not 0 < self.weight_count <= MAX_WEIGHTS - sum(tensor.size for tensor in self.frozen):
            raise ValueError(f"a model must have 1 to {MAX_WEIGHTS:,} weights")
        if self.features < 0 or any(each.int8 and (each.is_input or len(each.shape) != 2) for each in self.frozen):
            raise ValueError("the trunk does not fit the model")
        if head := self.head:
            shapes, classes = dict(enumerate(tensor.shape for tensor in self.tensors)), len(self.rows.classes)
            fits = shapes.get(head.weight, ())[:-1] == shapes.get(head.bias) == (classes,)
            if not (fits and set(head.knows) <= set(range(classes))):
                raise ValueError("the head does not fit the model")
        for name, layout in self.layouts.items():
            if sum(block.size for block in layout.blocks) != self.weight_count or name not in self.rates:
                raise ValueError(f"layout {name} does not fit the model")

    @cached_property
    def weight_count(self) -> int:
        return sum(tensor.size for tensor in self.tensors)

    @property
    def parameters(self) -> int:
        frozen = sum(tensor.size for tensor in self.frozen if tensor.is_parameter)
        return frozen + sum(tensor.size for tensor in self.tensors if tensor.role != "statistics")

    @property
    def head_inputs(self) -> int:
        return self.tensors[self.head.weight].shape[1] if self.head else 0

    @property
    def graph_rows(self) -> int:
        return self.batch_rows // self.slices

    def memory(self, graph: str) -> dict[str, int]:
        """The bytes that running `graph` adds to an idle client, by what they hold. Computed, not measured."""
        layout = self.layouts.get(graph)
        frozen_bytes = sum(tensor.stored_bytes * (tensor.is_input + tensor.in_trunk) for tensor in self.frozen)
        return {
            "weights": 4 * self.weight_count + frozen_bytes,
            "activations": self.scratch_bytes.get(graph, 0)
            + 4 * (self.graph_rows * (self.features or math.prod(self.rows.shape)) + self.noise_size),
            "a": 4 * layout.a_size if layout else 0,
            "b": 3 * 4 * layout.k if layout else 0,  # B, its gradient and its step sizes
        }

    def views(self, weights: Floats) -> list[Floats]:
        """Each tensor as a view of `weights` (d,)."""
        pieces = np.split(weights, np.cumsum([tensor.size for tensor in self.tensors])[:-1])
        return [piece.reshape(tensor.shape) for piece, tensor in zip(pieces, self.tensors, strict=True)]
