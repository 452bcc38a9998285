"""Runs a strategy: stores its state, scales and codes its result, and goes back if training diverges."""

import statistics
import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...core.errors import UserError
from ...core.method import codec
from ...core.method.codec import Coding
from ...core.method.replay import Entry
from ...core.protocol.messages import Training
from ..store.database import Store
from ..store.history import History
from ..strategy.divergence import Trend
from ..strategy.interface import LARGEST, Mix, Note, RunContext, Strategy, Updates
from ..strategy.new_head import solved_head
from ..strategy.pacing import Pace, Pacer, draw
from ..strategy.running_statistics import RunningStatistics

_MOST_ROLLBACKS = 12


class Prepared(NamedTuple):
    """A round that is ready to be committed, with each device's share in it if the strategy has told them."""

    entry: Entry
    weights: Mapping[str, float]


class Learner:
    """Its state is stored with each round, so a resumed run goes on exactly as it would have."""

    def __init__(self, store: Store, history: History, strategy: Strategy, note: Note) -> None:
        self._store, self._history, self._settings, self.strategy = store, history, store.settings, strategy
        stored = store.facts.strategy_state or {}
        self._trend = Trend(**stored.get("trend", {}))
        self._pacer = Pacer(history.layout, self._settings, Pace(**stored.get("pace", {})))
        self._run = strategy.run = RunContext(
            settings=self._settings,
            layout=history.layout,
            classes=history.bundle.manifest.rows.choices,
            state=stored.get("strategy", {}),
            note=note,
        )
        self._statistics = RunningStatistics(
            self._run, history.bundle.manifest, history.weights, stored.get("settled_by", [])
        )
        strategy.start()

    def summing(self) -> Training | None:
        """What to ask of the devices if this round solves a new head, in place of training."""
        history = self._history
        if history.round or not (history.bundle.manifest.head and history.layout.whitened):
            return None
        return Training(draw=1, steps=1, rate=0.0, coding=Coding(), head_sums=True)

    def probe(self) -> Training | None:
        return self.strategy.probe(self._usual_training(), self._history.round)

    def training(self, probes: Updates) -> Training:
        probes = self._statistics.without_small_devices(_in_name_order(probes))
        with np.errstate(all="ignore"):
            return self.strategy.configure(self._usual_training(), probes, self._history.round)

    def prepare(self, training: Training, updates: Updates) -> Prepared | None:
        """None if training has diverged."""
        if training.head_sums:
            mix = solved_head(self._run, self._history.bundle.manifest, self._history.weights, _in_name_order(updates))
            return Prepared(Entry(training.draw, codec.encode(mix.b, self._run.layout, Coding())), mix.weights or {})
        round, loss = self._history.round, statistics.median_low(update.loss_before for update in updates.values())
        # The trend is followed even without guards, in case the run is resumed with them.
        if self._trend.has_run_away(loss, round, classes=self._run.classes) and self._settings.guards:
            return None
        with np.errstate(all="ignore"):
            vetted = self._statistics.vet(_in_name_order(updates))
            mix = self._checked(self.strategy.aggregate(vetted.updates, round))
            b = self._statistics.mixed(mix, vetted)
            if not np.abs(b).max() < LARGEST / 1e3:
                return None
            step = self._pacer.step(b, training.rate, round)
            return Prepared(Entry(training.draw, self._run.encode(step, round)), mix.weights or {})

    def commit(self, entry: Entry, training: Training, updates: Updates, invited: int) -> None:
        self._save()
        loss = sum(updates[name].loss for name in sorted(updates)) / len(updates)
        self._history.append(entry, time=time.time(), invited=invited, rate=training.rate, loss=loss)

    def roll_back(self) -> bool:
        """Go back to the last healthy model, at half the speed. False if that is not allowed, or has not helped."""
        pace, healthy = self._pacer.state, self._trend.healthy_round
        if not self._settings.guards or pace.backoff < 0.5**_MOST_ROLLBACKS:
            return False
        pace.backoff /= 2
        self._trend.rolled_back(self._history.round + 1)
        self._run.note("", "rolled back", f"training diverged; back to round {healthy} or before, with steps halved")
        self._save()
        self._history.revert(healthy, time=time.time())
        return True

    def _usual_training(self) -> Training:
        settings, round = self._settings, self._history.round
        coarseness = settings.coarseness_up if settings.bits_up < 32 else 0.0
        return Training(
            draw=draw(settings, round),
            steps=settings.steps,
            rate=self._pacer.rate(round),
            coding=Coding(bits=settings.bits_up, coarseness=coarseness, keep=settings.keep),
            clip=self._pacer.clip(round),
            proximal=settings.proximal,
            logit_adjustment=settings.logit_adjustment,
            exact_loss=settings.exact_loss,
            momentum=settings.momentum,
            weight_decay=settings.weight_decay,
        )

    def _checked(self, mix: Mix) -> Mix:
        """What a user's strategy returned, in the types that the log and the store take."""
        k = self._history.layout.k
        if not isinstance(mix, Mix) or np.shape(mix.b) != (k,):
            name = type(self.strategy).__name__
            raise UserError(f"{name}.aggregate must return edgemapo.Mix(b), where b has the updates' shape, ({k},).")
        weights = {device: float(share) for device, share in (mix.weights or {}).items()}
        return Mix(np.asarray(mix.b, np.float32), weights)

    def _save(self) -> None:
        state = {
            "trend": vars(self._trend),
            "pace": vars(self._pacer.state),
            "settled_by": self._statistics.settled_by,
            "strategy": self._run.state,
        }
        try:
            self._store.facts.strategy_state = state
        except TypeError as error:
            name = type(self.strategy).__name__
            raise UserError(f"The state of {name} cannot be stored: {error}. Keep arrays as .tolist().") from None


def _in_name_order(updates: Updates) -> Updates:
    """So that the order in which answers arrive cannot change the model."""
    return {name: updates[name] for name in sorted(updates)}
