"""From the joint graph to the graphs that devices run.

A layout's graph adds B x A to each tensor where it is used, and projects each gradient as it appears. The committed
weights are only read, and neither a second copy of them nor the whole gradient ever exists.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor, fx

from ...core import manifest
from ...core.method.layout import Layout, Part
from ..tracing.joint_graph import last_reader
from . import segments
from .layer_inputs import uses
from .layouts import LARGE, MOST_PHASES
from .low_rank import LowRank
from .splicing import Splicer, inputs_of, is_view, matrix_of, operator_name, outputs_of, readers

_KEPT = 1 << 17  # a moved tensor up to this size is kept from the forward pass for the backward


def _cut(vector: Tensor, *, start: int, stop: int) -> Tensor:
    return vector[start:stop]


def _transposed(matrix: Tensor) -> Tensor:
    return matrix.T


def _one() -> Tensor:
    return torch.ones(())


class _Moved:
    """One tensor and the part of the layout that moves it."""

    def __init__(self, out: Splicer, weights: fx.Node, a: fx.Node, b: fx.Node, part: Part, offset: int) -> None:
        self._out, self.weights, self._vectors, self._part, self._offset = out, weights, (a, b), part, offset
        self.shape: Any = tuple(weights.meta["val"].shape)
        self.size, self.s = weights.meta["val"].numel(), part.block.s
        self.skip, self.ones = offset % self.s, self.s == 1 and part.block.a == "one"
        self.by_phase = len(self.shape) == 2 and not self.skip
        self.by_phase = self.by_phase and segments.phase_count(self.s, self.shape[1]) <= MOST_PHASES
        self._dots = cache(lambda x: out.calls(segments.dots_by_phase, x, self.a))
        self._deltas = cache(lambda delta: out.calls(segments.delta_by_phase, delta, phases=len(self._phased_b)))

    @cached_property
    def a(self) -> fx.Node:
        return self._out.call(_cut, self._vectors[0], start=self._part.a.start, stop=self._part.a.stop)

    def b(self) -> fx.Node:
        first, last = self._offset // self.s, -(-(self._offset + self.size) // self.s)
        return self._out.call(_cut, self._vectors[1], start=self._part.b.start + first, stop=self._part.b.start + last)

    @cached_property
    def _phased_b(self) -> list[fx.Node]:
        return self._out.calls(segments.b_by_phase, self.b(), s=self.s, shape=self.shape)

    def whole(self) -> fx.Node:
        return self._out.call(segments.moved, self.weights, self.a, self.b(), skip=self.skip, ones=self.ones)

    def projected(self, gradient: fx.Node) -> fx.Node:
        return self._out.call(segments.projected, gradient, self.a, skip=self.skip, ones=self.ones)

    def product(self, left: fx.Node, forward: bool) -> fx.Node:
        """`left` times the moved matrix, which is transposed if `forward`."""
        out = self._out
        if not self.by_phase:
            arguments = left, self.weights, self.a, self.b()
            return out.call(segments.product_in_pieces, *arguments, skip=self.skip, forward=forward)
        unmoved = out.call(segments.unmoved_product, left, self.weights, forward=forward)
        if forward:
            return out.call(segments.corrected_forward, unmoved, *self._dots(left), *self._phased_b)
        return out.call(segments.corrected_backward, unmoved, self.a, *self._deltas(left), *self._phased_b)

    def projected_product(self, delta: fx.Node, x: fx.Node) -> fx.Node:
        """The projection of delta^T x."""
        if not self.by_phase:
            return self._out.call(segments.projected_in_pieces, delta, x, self.a, skip=self.skip)
        phased = *self._deltas(delta), *self._dots(x)
        return self._out.call(segments.projected_by_phase, *phased, s=self.s, shape=self.shape)


def _places(tensors: Sequence[manifest.Tensor], layout: Layout) -> Iterator[tuple[Part, int]]:
    """For each tensor that moves, its block and where in that block it starts."""
    start = 0
    for tensor in tensors:
        yield from ((p, start - p.weights.start) for p in layout.parts if p.weights.start <= start < p.weights.stop)
        start += tensor.size


def _only_multiplied(tensor: fx.Node, gradient: fx.Node) -> bool:
    """True of a Linear layer's weight: it is only ever the right side of a product, and its gradient is one."""
    sides = ((operator_name(reader), reader.args) for reader in readers(tensor))
    right = (
        name in ("mm", "addmm") and [matrix_of(each)[0] is tensor for each in args[-2:]] == [False, True]
        for name, args in sides
    )
    return all(right) and operator_name(matrix_of(gradient)[0]) == "mm"


def training_graph(joint: fx.GraphModule, tensors: Sequence[manifest.Tensor], layout: Layout) -> fx.GraphModule:
    """(each tensor, A, B, x, y, mask, noise, shift) -> (loss, its gradient by B, each low-rank layer's moment)."""
    out, (*sources, factor), (loss, *gradients) = Splicer(), inputs_of(joint), outputs_of(joint)
    copies = {node: out.input(node.meta["val"]) for node in sources[: len(tensors)]}
    a, b = out.input(torch.zeros(layout.a_size)), out.input(torch.zeros(layout.k))
    copies |= {node: out.input(node.meta["val"]) for node in sources[len(tensors) :]}
    copies[factor] = out.call(_one)
    used, moved = uses(joint), dict[fx.Node, _Moved | LowRank]()
    for node, (part, offset) in zip(sources, _places(tensors, layout), strict=False):
        if part.block.rank:
            moved[node] = LowRank(out, copies[node], a, b, part, used[node].nodes)
        else:
            moved[node] = _Moved(out, copies[node], a, b, part, offset)
    layers = [each for each in moved.values() if isinstance(each, LowRank)]
    observers = {use: layer for layer in layers for use in layer.sampled_uses}
    gradient_of = dict(zip(moved, gradients, strict=True))
    tensors_with_gradient, projections = defaultdict(list), {}
    large = {node for node, each in moved.items() if each in layers or (each.size >= LARGE and not each.ones)}
    matrices = {node for node in large if _only_multiplied(node, gradient_of[node])}
    for node, gradient in gradient_of.items():
        tensors_with_gradient[gradient].append(node)
    # Made afresh for each reader, as are views of them. A tensor with many readers, as in an LSTM, is made once.
    afresh = {node for node in moved.keys() - matrices if moved[node].size > _KEPT and len(list(readers(node))) <= 3}
    unmade = moved.keys() - matrices - afresh

    def value(node: fx.Node) -> fx.Node:
        if node in afresh:
            return moved[node].whole() if node in moved else out.copy(node, value)
        if node in unmade:
            unmade.remove(node)
            copies[node] = moved[node].whole()
        return copies[node]

    def plain(node: Any, *, flip: bool) -> fx.Node:
        matrix, flipped = matrix_of(node)
        return out.call(_transposed, value(matrix)) if flipped != flip else value(matrix)

    for node in joint.graph.nodes:
        if node.op in ("placeholder", "output"):
            continue
        right, forward = matrix_of(node.args[-1]) if operator_name(node) in ("mm", "addmm") else (None, False)
        if is_view(node) and node.args[0] in afresh:
            afresh.add(node)
        elif right in matrices:
            left = plain(node.args[-2], flip=False)
            product = moved[right].product(left, forward)
            copies[node] = out.call(torch.add, product, value(node.args[0])) if len(node.args) == 3 else product
        else:
            copies[node] = out.copy(node, value)
        if node in observers:
            observers[node].observe(node, value)
        for tensor in tensors_with_gradient[node]:
            if tensor in matrices:
                product, flipped = matrix_of(node)
                first, second = product.args
                delta = plain(second if flipped else first, flip=not flipped)
                x = plain(first if flipped else second, flip=flipped)
                projections[tensor] = moved[tensor].projected_product(delta, x)
            else:
                projections[tensor] = moved[tensor].projected(value(node))
    overlaps = tuple(each.skip > 0 for each in moved.values())
    gradient = out.call(segments.joined, *map(projections.__getitem__, moved), overlaps=overlaps)
    return out.finish(copies[loss], gradient, *(layer.moment for layer in layers))


def plain_sgd_graph(joint: fx.GraphModule, tensors: Sequence[manifest.Tensor]) -> fx.GraphModule:
    """(each tensor, x, y, mask, noise, shift, minus the rate) -> each moved tensor after one step, with no MAPO.

    Each result follows the last use of its tensor, so an engine can write it over that tensor.
    """
    out, due, results = Splicer(), defaultdict(list), {}
    copies = {node: out.input(node.meta["val"]) for node in inputs_of(joint)}
    for (node, last), tensor, gradient in zip(last_reader(joint).items(), tensors, outputs_of(joint)[1:], strict=False):
        due[last].append((node, torch.add if tensor.role == "trained" else torch.sub, gradient))
    for node in joint.graph.nodes:
        if node.op not in ("placeholder", "output"):
            copies[node] = out.copy(node, copies.__getitem__)
        for tensor, combine, gradient in due[node]:
            results[tensor] = out.call(combine, copies[tensor], copies[gradient])
    return out.finish(*(results[node] for node in inputs_of(joint) if node in results))
