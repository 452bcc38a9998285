"""The part of a model above its trunk, as a model in its own right: it takes the trunk's features for x."""

import logging
from collections.abc import Sequence
from itertools import compress

import torch
from torch import Tensor, fx

from ..projection.splicing import inputs_of
from ..tracing.joint_graph import forward_graph
from ..tracing.pure_module import PureModel
from .cutting import Cut, cut

log = logging.getLogger(__name__)


class AboveTrunk(PureModel):
    """`trunk` takes all the tensors of `whole`, and one row. This model has only those that it uses itself."""

    def __init__(self, whole: PureModel, trunk: fx.GraphModule, rests: dict[tuple[int, bool], fx.GraphModule]) -> None:
        """`rests` are by the number of rows, and by whether they train."""
        vars(self).update(vars(whole))
        self.whole, self.trunk, self._rests = whole, trunk, rests
        self.x = self.features(whole.x)
        inputs = zip(whole.tensors, *map(inputs_of, rests.values()), strict=False)
        self._kept = [tensor.role != "frozen" or any(node.users for node in nodes) for tensor, *nodes in inputs]
        self.tensors, self.values = tuple(compress(whole.tensors, self._kept)), list(compress(whole.values, self._kept))

    def features(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            return torch.cat([self.trunk(*self.whole.values, row[None])[0] for row in x])

    def forward(
        self, values: Sequence[Tensor], x: Tensor, noise: Tensor | None = None, *, mask: Tensor | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        given = iter(values)
        tensors = [next(given) if kept else None for kept in self._kept]
        rest = self._rests[len(x), noise is not None]
        output, *statistics = rest(*tensors, x, torch.ones(len(x)) if mask is None else mask, noise)
        return output, statistics


def without_trunk(whole: PureModel) -> PureModel:
    """`whole` itself if it has no trunk worth keeping apart, or none that treats each row alone and always alike."""
    cuts: dict[tuple[int, bool], Cut] = {}
    for count, training in dict.fromkeys([(1, False), (len(whole.x), False), (len(whole.x), True)]):
        if not (found := cut(forward_graph(whole, whole.x[:count].clone(), training=training), whole.tensors)):
            return whole
        cuts[count, training] = found
    if len({inputs_of(each.rest)[-3].meta["val"].shape[1] for each in cuts.values()}) == 1:
        above = AboveTrunk(whole, cuts[1, False].trunk, {key: each.rest for key, each in cuts.items()})
        if all(_agree(above, noise) for noise in (None, torch.rand(max(1, whole.noise_size)))):
            return above
    log.warning("The frozen layers will run at every step, since they mix rows or act otherwise in training.")
    return whole


def _agree(above: AboveTrunk, noise: Tensor | None) -> bool:
    with torch.no_grad():
        ours, expected = (model.forward(model.values, model.x, noise)[0] for model in (above, above.whole))
    return bool((ours - expected).norm() <= 1e-3 * expected.norm())
