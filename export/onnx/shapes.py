"""Operators that move numbers about, in ONNX. Each function takes the PyTorch operator's arguments."""

from collections.abc import Sequence
from typing import Any

import torch

from .writer import Value, Writer, lowers


@lowers("view", "_unsafe_view", "squeeze", "unsqueeze")
def _reshape(w: Writer, x: Value, *_: Any) -> Any:
    return x if x.shape == list(w.result.shape) else w.op("Reshape", x, w.result.shape)


@lowers("alias", "clone", "detach", "_to_copy", "lift_fresh_copy")
def _copy(w: Writer, x: Value, **_: Any) -> Any:
    return w.typed(x)


@lowers("full_like", "empty_like")
def _full_like(w: Writer, x: Value, fill: float = 0, **_: Any) -> torch.Tensor:
    return torch.full(x.shape, fill, dtype=w.result.dtype)


@lowers("copy")
def _overwritten(w: Writer, _old: Any, new: Any, *_: Any) -> Any:
    return w.typed(new) if list(new.shape) == list(w.result.shape) else w.op("Expand", w.typed(new), w.result.shape)


@lowers("expand")
def _expand(w: Writer, x: Value, *_: Any) -> Any:
    return x if x.shape == list(w.result.shape) else w.op("Expand", x, w.result.shape)


@lowers("permute")
def _permute(w: Writer, x: Value, dims: Sequence[int]) -> Any:
    order = [dim % len(dims) for dim in dims]
    moved = [dim for dim in order if x.shape[dim] > 1]
    return _reshape(w, x) if moved == sorted(moved) else w.op("Transpose", x, perm=order)


@lowers("slice")
def _slice(w: Writer, x: Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Any:
    start, end, step = slice(start, end, step).indices(x.shape[dim])
    return x if x.shape == list(w.result.shape) else w.op("Slice", x, [start], [end], [dim], [step])


@lowers("slice_scatter")
def _slice_scatter(w: Writer, base: Any, x: Any, dim: int = 0, start: int = 0, end: Any = None, step: int = 1) -> Any:
    length = base.shape[dim]
    start, end, step = slice(start, end, step).indices(length)
    if step != 1:
        places = torch.arange(start, end, step).reshape(-1, *[1] * (len(x.shape) - 1 - dim % len(x.shape)))
        return w.op("ScatterElements", base, w.op("Expand", places, list(x.shape)), x, axis=dim)

    def kept(first: int, last: int) -> list[Any]:
        if first == last:
            return []
        if isinstance(base, Value):
            return [w.op("Slice", base, [first], [last], [dim])]
        return [base.narrow(dim, first, last - first)]

    pieces = [*kept(0, start), x, *kept(end, length)]
    return w.op("Concat", *pieces, axis=dim) if len(pieces) > 1 else x


@lowers("cat")
def _cat(w: Writer, pieces: Sequence[Any], dim: int = 0) -> Any:
    filled = [w.typed(piece) for piece in pieces if 0 not in piece.shape]
    return w.op("Concat", *filled, axis=dim) if len(filled) > 1 else filled[0]


@lowers("scatter_add")
def _scatter_add(w: Writer, base: Any, dim: int, index: Any, values: Any) -> str:
    return w.op("ScatterElements", base, index, values, axis=dim, reduction="add")


@lowers("scatter")
def _scatter(w: Writer, base: Any, dim: int, index: Any, values: Any) -> str:
    return w.op("ScatterElements", base, index, w.op("Expand", w.typed(values), list(index.shape)), axis=dim)


@lowers("gather")
def _gather(w: Writer, x: Any, dim: int, index: Any, **_: Any) -> str:
    return w.op("GatherElements", x, index, axis=dim)


@lowers("index_select")
def _index_select(w: Writer, x: Any, dim: int, index: Any) -> str:
    return w.op("Gather", x, index, axis=dim)


@lowers("embedding")
def _embedding(w: Writer, weight: Any, index: Any, *_: Any) -> str:
    return w.op("Gather", weight, index)


@lowers("select")
def _select(w: Writer, x: Value, dim: int, index: int) -> str:
    return w.op("Gather", x, torch.tensor(index), axis=dim)


@lowers("select_scatter")
def _select_scatter(w: Writer, base: Any, x: Any, dim: int, index: int) -> Any:
    index, example = index % base.shape[dim], w.result.narrow(dim, 0, 1)
    return _slice_scatter(w, base, Value(w.op("Reshape", x, example.shape), example), dim, index, index + 1)


def _only_index(indices: Sequence[Any]) -> tuple[int, Any]:
    given = [(dim, index) for dim, index in enumerate(indices) if index is not None]
    if len(given) != 1 or given[0][1].dtype == torch.bool:
        raise NotImplementedError("indexing by a mask, or by several tensors at once")
    return given[0]


@lowers("index")
def _index(w: Writer, x: Any, indices: Sequence[Any]) -> str:
    return _index_select(w, x, *_only_index(indices))


@lowers("index_put")
def _index_put(w: Writer, base: Any, indices: Sequence[Any], values: Any, accumulate: bool = False) -> str:
    dim, index = _only_index(indices)
    before, after = list(base.shape[:dim]), list(base.shape[dim + 1 :])
    values = w.op("Reshape", w.op("Expand", values, [*before, *index.shape, *after]), [*before, -1, *after])
    reduction = "add" if accumulate else "none"
    if dim == 0:
        return w.op("ScatterND", base, w.op("Reshape", index, [-1, 1]), values, reduction=reduction)
    places = w.op("Expand", w.op("Reshape", index, [-1, *[1] * len(after)]), [*before, 1, *after])
    return w.op("ScatterElements", base, places, values, axis=dim, reduction=reduction)


@lowers("split_with_sizes")
def _split(w: Writer, x: Value, sizes: Sequence[int], dim: int = 0) -> list[str]:
    return w.ops(len(sizes), "Split", x, sizes, axis=dim)


@lowers("constant_pad_nd")
def _pad(w: Writer, x: Value, widths: Sequence[int], fill: float = 0) -> Any:
    filled = [*widths, *[0] * (2 * len(x.shape) - len(widths))]
    return w.op("Pad", x, filled[-2::-2] + filled[::-2], w.typed(fill)) if any(widths) else x


@lowers("flip")
def _flip(w: Writer, x: Value, dims: Sequence[int]) -> str:
    return w.op("Slice", x, [-1] * len(dims), [-(2**62)] * len(dims), dims, [-1] * len(dims))


@lowers("repeat")
def _repeat(w: Writer, x: Value, counts: Sequence[int]) -> str:
    return w.op("Tile", w.op("Reshape", x, [1] * (len(counts) - len(x.shape)) + x.shape), counts)
