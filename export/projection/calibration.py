"""The scale of each tensor, and first step sizes, from the weights as they are and a batch of the sample."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch

from ...core.bundle import kind_of
from ...core.method.layout import Layout
from ...core.rows import Rows
from ...edge_client.data.table import Dataset
from ..tracing.pure_module import PureModel

_LEAST_SPREAD = 0.1  # for biases and gains, which often start at zero
_FIRST_PACE = 0.03  # of one local step
_PLAIN_RATE = 0.1
_TRAINED_RATE = 0.125
_SOLVED_RATE = 0.5  # after a head in closed form, the layers below still have the task to learn


def spreads(model: PureModel) -> list[float]:
    """How large each tensor's weights are: their RMS, but at least what would keep a signal's size through them."""
    found = []
    for value in model.values:
        rms = float(value.square().mean().sqrt())
        found.append(max(rms, value[0].numel() ** -0.5) if value.dim() > 1 else max(rms / 3, _LEAST_SPREAD))
    return [float(f"{spread:.2g}") for spread in found]  # rounded, so that every machine makes the same layout


class WhitenedSteps(NamedTuple):
    """`reach` multiplies the longest step that a device may choose, and `rate` the one that it has chosen."""

    reach: float = 1.0
    rate: float = 1.0


def whitened_steps(first_loss: float, rows: Rows, *, solves_head: bool) -> WhitenedSteps:
    """From the loss on the sample. One far above chance means huge scores, as from unscaled inputs.

    One far below it means a trained model, which has more to lose than to gain from long steps.
    """
    if solves_head:
        return WhitenedSteps(rate=_SOLVED_RATE)
    times_chance = first_loss / math.log(rows.choices) if rows.choices > 1 else 1.0
    wanted = times_chance * (rows.binary_labels or 1)  # a mean over labels shrinks the gradients
    return WhitenedSteps(
        reach=2.0 ** math.floor(math.log2(wanted)) if 1 < wanted < math.inf else 1.0,
        rate=_TRAINED_RATE if times_chance < 0.5 else 1.0,
    )


def class_shares(sample: Dataset | None, classes: int) -> tuple[float, ...]:
    """The sample's guess at the fleet's labels. A tenth is spread evenly, since the sample may be one device's."""
    if not (sample and classes):
        return ()
    counts = sample.class_counts(classes) + 1
    return tuple(float(f"{share:.2g}") for share in 0.9 * counts / counts.sum() + 0.1 / classes)


def rates(
    layouts: Mapping[str, Layout], gradients: Sequence[torch.Tensor], *, classifies: bool, whitened_rate: float
) -> dict[str, float]:
    """With a pace, the first step is a set fraction of the weights' size. A whitened step's rate is only a factor.

    The plain presets do not tune themselves.
    """
    plain, squares = _PLAIN_RATE if classifies else _PLAIN_RATE / 5, [float(g.square().sum()) for g in gradients]
    found = {}
    for name, layout in layouts.items():
        blocks = [block for block in layout.blocks if block.role == "trained"]
        found[name] = plain / blocks[0].s ** 0.5
        if layout.whitened:
            found[name] = whitened_rate
        elif kind_of(name) == "segments" and 0 < (length := math.sqrt(sum(squares[: len(blocks)]))) < math.inf:
            found[name] = _FIRST_PACE * math.sqrt(sum(block.size * block.stride**2 for block in blocks)) / length
    return found
