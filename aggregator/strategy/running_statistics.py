"""Which devices' running statistics, such as BatchNorm's, enter the model. This holds for every strategy.

Statistics are the last n numbers of B, and are moves: a device's new values less the model's.
"""

from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.manifest import Manifest
from ...core.method.layout import FEWEST_STATISTICS_ROWS
from ...core.method.seeds import Floats
from .interface import Contribution, Mix, RunContext, Updates
from .weighting import Doubles

_MEAN, _VARIANCE = "running_mean", "running_var"
_SPREADS = 6.0  # median distances from the median, within which devices merely differ
_DEVIATIONS = 3.0  # standard deviations, by which a mean may always differ
_GROWTH = 9.0  # times its own size, by which any other statistic may always differ
_LONE_STEP = 0.05  # of that leeway, in a round
_MOMENTUM = 0.1  # PyTorch's default. With a lower one the guard is laxer, and with a higher one stricter


class Vetted(NamedTuple):
    """`updates` hold 0 for each statistic that is left out. `kept` (m, n) marks the others.

    With `kept` None, nothing was left out.
    """

    updates: Updates
    kept: NDArray[np.bool_] | None


class RunningStatistics:
    def __init__(self, run: RunContext, manifest: Manifest, weights: Floats, settled_by: list[str]) -> None:
        """`weights` is the global model, which changes in place.

        `settled_by` is stored with the run. It names up to two devices whose statistics have agreed with the model's.
        """
        self._run, self._batch_rows, self.settled_by = run, manifest.batch_rows, settled_by
        last = run.layout.parts[-1]
        self._place = last.b if last.block.role == "statistics" else None
        self._values = weights[last.weights]
        tensors = [tensor for tensor in manifest.tensors if tensor.role == "statistics"]
        ends = np.cumsum([tensor.size for tensor in tensors], dtype=int).tolist()
        self._tensors = {each.name: slice(end - each.size, end) for each, end in zip(tensors, ends, strict=True)}
        self._is_variance = np.array([each.name.endswith(_VARIANCE) for each in tensors], bool).repeat(
            [each.size for each in tensors]
        )

    def without_small_devices(self, updates: Updates) -> Updates:
        """A client sends zeros for the statistics of a handful of rows. This does it for one that runs 0.1.0."""
        if self._place is None:
            return updates
        return {
            name: self._with(update, 0.0)
            if min(update.rows, update.steps * self._batch_rows) < FEWEST_STATISTICS_ROWS
            else update
            for name, update in updates.items()
        }

    def vet(self, updates: Updates) -> Vetted:
        if self._place is None:
            return Vetted(updates, kept=None)
        updates = self.without_small_devices(updates)
        moves = np.array([update.b[self._place] for update in updates.values()], np.float64)
        sent = moves.any(axis=1)
        kept = np.repeat(sent[:, None], moves.shape[1], axis=1)
        senders = {name: updates[name] for name in compress(updates, sent)}
        if not senders:
            self._run.note(
                "",
                "statistics unchanged",
                f"no device trained on {FEWEST_STATISTICS_ROWS} different rows. Give them more rows, raise --steps, "
                "or use GroupNorm",
            )
        elif self._run.settings.guards:
            moves[sent], kept[sent] = self._guarded(senders, moves[sent])
        moves[~kept] = 0
        vetted = {name: self._with(update, move) for (name, update), move in zip(updates.items(), moves, strict=True)}
        return Vetted(vetted, kept=None if kept.all() else kept)

    def mixed(self, mix: Mix, vetted: Vetted) -> Floats:
        """The strategy's B (k,). If anything was left out, its statistics are mixed again from what was kept."""
        if vetted.kept is None:
            return mix.b
        moves = np.array([update.b[self._place] for update in vetted.updates.values()], np.float64)
        if self._run.settings.aggregation == "mean":
            # The floor keeps a mean defined where the strategy gave no share to any device that is left.
            shares = np.array([max((mix.weights or {}).get(name, 0.0), 1e-12) for name in vetted.updates])
            mixed = np.ma.average(np.ma.array(moves, mask=~vetted.kept), axis=0, weights=shares)
        else:
            mixed = np.ma.median(np.ma.array(moves, mask=~vetted.kept), axis=0)
        b = mix.b.copy()
        b[self._place] = np.ma.filled(mixed, 0)
        return b

    def _guarded(self, senders: Updates, moves: Doubles) -> tuple[Doubles, NDArray[np.bool_]]:
        """The moves (m, n), and which of them to keep.

        Devices are compared by their targets: the values at which each would settle alone. An outlier is dropped
        and not shortened, since a shortened one still pulls the model a little further each round.
        """
        names, values = list(senders), self._values.astype(np.float64)
        progress = np.array([[1 - (1 - _MOMENTUM) ** update.steps] for update in senders.values()])
        targets, leeway = values + moves / progress, self._leeway(values)
        possible = ~self._is_variance | (moves >= -1.001 * values)  # a variance stays above 0, rounding apart
        if len(names) == 1 and set(self.settled_by) - set(names):
            # With nobody to compare it with, it is only slowed, since the fleet's data may really have changed.
            far = abs(targets - values) > leeway
            self._tell(names, far, "statistics bounded")
            return np.where(far, np.sign(moves) * leeway * _LONE_STEP, moves), possible
        usual = self._median(targets)
        distances = abs(targets - usual)
        spread = np.quantile(distances, 0.5, axis=0, method="lower")
        kept = possible & (distances <= np.maximum(_SPREADS * spread, self._leeway(usual)))
        self._tell(names, ~kept, "statistics ignored")
        if (abs(usual - values) <= leeway).all():
            agreeing = [name for name, row in zip(names, kept, strict=True) if row.all()]
            self.settled_by = list(dict.fromkeys(self.settled_by + agreeing))[:2]
        return moves, kept

    def _median(self, targets: Doubles) -> Doubles:
        """(n,) from (m, n). Of two middle values it is the lower variance, or else the one nearer to the model's."""
        ordered = np.sort(targets, axis=0)
        lower, upper = ordered[(len(targets) - 1) // 2], ordered[len(targets) // 2]
        lower_variance = self._is_variance & (lower >= 0)
        return np.where(lower_variance | (abs(lower - self._values) <= abs(upper - self._values)), lower, upper)

    def _leeway(self, values: Doubles) -> Doubles:
        """(n,) how far from `values` a device may always be."""
        leeway = _GROWTH * abs(values)
        for name, place in self._tensors.items():
            if name.endswith(_MEAN) and (variances := self._tensors.get(name.removesuffix(_MEAN) + _VARIANCE)):
                leeway[place] = _DEVIATIONS * np.sqrt(abs(values[variances]))
        return leeway + 1e-5  # BatchNorm's usual epsilon

    def _tell(self, names: list[str], outlying: NDArray[np.bool_], kind: str) -> None:
        for name, row in zip(names, outlying, strict=True):
            if row.any():
                first = int(row.argmax())
                tensor, place = next(each for each in self._tensors.items() if first < each[1].stop)
                detail = f"{row.sum()} of {len(row)} are far from the others', first {tensor}[{first - place.start}]"
                self._run.note(name, kind, detail)

    def _with(self, update: Contribution, move: Doubles | float) -> Contribution:
        b = update.b.copy()
        b[self._place] = move
        return update._replace(b=b)
