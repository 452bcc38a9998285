"""Whether a module has been trained before, which layer is its head, and whether that layer is new."""

import math
import statistics
from contextlib import ExitStack
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ...core.errors import UserError
from ...core.rows import Rows
from ..tracing.modes import restoring_modes

_SMALLEST_SIDE = 32  # of a matrix that is large enough to tell by
_MOST_MATRICES = 16
_STANDING_OUT = 1.4
_MOST_HEAD_WEIGHTS = 1 << 18
_MOST_SOLVED_INPUTS = 2048  # each device then sends 8 MB of sums
_SHARE_OF_CHANCE = 0.8  # a head whose loss is above this has learnt nothing of use


class FoundHead(NamedTuple):
    """`weight` and `bias` are names in the module's state. `scores` are its output for the example batch."""

    weight: str
    bias: str
    inputs: int
    scores: Tensor


class StartingPoint(NamedTuple):
    """`head` names the weight and bias that are not to be projected, or is empty."""

    head: tuple[str, ...]
    solves: bool


def starting_point(
    module: nn.Module,
    x: Tensor,
    y: Tensor,
    rows: Rows,
    *,
    solve_head: bool | None,
    knows: tuple[int, ...] | None,
    can_tell: bool,
) -> StartingPoint:
    """`knows` lists the classes that an earlier run has trained. With `can_tell`, the batch is real and labelled."""
    head = find_head(module, x) if solve_head or knows is not None or is_pretrained(module) else None
    solvable = head and head.inputs <= _MOST_SOLVED_INPUTS and head.scores.shape == (len(x), len(rows.classes))
    if solve_head and rows.binary:
        raise UserError("--solve-head needs an output for each class, and these outputs are sigmoids. Leave it out.")
    if solve_head and not solvable:
        raise UserError(
            f"--solve-head needs a classifier that ends in a trainable nn.Linear, with a bias, at most "
            f"{_MOST_SOLVED_INPUTS:,} inputs and {_MOST_HEAD_WEIGHTS:,} weights. Leave it out."
        )
    if not head:
        return StartingPoint(head=(), solves=False)
    if solve_head is None and solvable and can_tell:
        if knows is None:
            solve_head = bool(cross_entropy(head.scores, y) > _SHARE_OF_CHANCE * math.log(len(rows.classes)))
        else:
            solve_head = len(knows) < len(rows.classes)
    return StartingPoint(head=(head.weight, head.bias), solves=bool(solve_head))


def is_pretrained(module: nn.Module) -> bool:
    """A random matrix's largest singular value follows from its shape and spread. Training makes one stand out."""
    wanting_gradients = [parameter.requires_grad for parameter in module.parameters()]
    if sum(wanting_gradients) == 2 < len(wanting_gradients):  # only a head is trained, so the rest is taken as it is
        return True
    matrices = [parameter.detach().flatten(1) for parameter in module.parameters() if parameter.dim() > 1]
    matrices = [matrix for matrix in matrices if min(matrix.shape) >= _SMALLEST_SIDE and matrix.std() > 0]
    chosen = matrices[:: 1 + len(matrices) // _MOST_MATRICES]
    return bool(chosen) and statistics.median_low(map(_largest_against_chance, chosen)) > _STANDING_OUT


def _largest_against_chance(matrix: Tensor) -> float:
    matrix = matrix[:512, :512] - matrix.mean()
    expected = float(matrix.std()) * sum(map(math.sqrt, matrix.shape))
    return float(torch.linalg.matrix_norm(matrix, ord=2)) / max(expected, 1e-30)


def find_head(module: nn.Module, x: Tensor) -> FoundHead | None:
    """The small, trainable Linear layer that is run once and gives the module's output, if there is one."""
    calls: list[tuple[nn.Module, Tensor]] = []
    with ExitStack() as stack, torch.no_grad(), restoring_modes(module):
        for layer in module.modules():
            if isinstance(layer, nn.Linear):
                stack.enter_context(layer.register_forward_hook(lambda own, _, out: calls.append((own, out.clone()))))
        output = module.eval()(x)
    if not calls or not isinstance(head := calls[-1][0], nn.Linear) or sum(layer is head for layer, _ in calls) > 1:
        return None
    state = module.state_dict(keep_vars=True)
    names = [name for own in (head.weight, head.bias) for name, each in state.items() if each is own]
    is_own = len(names) == 2 and head.bias is not None and head.weight.requires_grad and head.bias.requires_grad
    if not is_own or head.weight.numel() > _MOST_HEAD_WEIGHTS or not calls[-1][1].equal(output):
        return None
    return FoundHead(weight=names[0], bias=names[1], inputs=head.in_features, scores=output)
