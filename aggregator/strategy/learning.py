"""What the aggregator asks of a cohort, and what it makes of the answers."""

import dataclasses
import statistics
import time

import numpy as np

from ...core.method import codec
from ...core.method.codec import Coding
from ...core.method.replay import Entry
from ...core.method.seeds import Floats
from ...core.protocol.messages import Training
from ..store.database import Store
from ..store.history import History
from .divergence import Trend
from .guards import Guards, Note
from .mixing import Mixer, Updates
from .pacing import Pace, Pacer, draw

_LARGEST = 1e30  # a B below this stays finite when coded
_MOST_ROLLBACKS = 12


class Learner:
    """Its state is stored with each round, so a resumed run goes on exactly as it would have."""

    def __init__(self, store: Store, history: History, note: Note) -> None:
        self._store, self._history, self._note, self._settings = store, history, note, store.settings
        state = store.facts.strategy_state or {}
        self._trend, self._strikes, self._memory = (
            Trend(**state.get("trend", {})),
            state.get("strikes", {}),
            state.get("memory", {}),
        )
        self._pacer = Pacer(history.layout, self._settings, Pace(**state.get("pace", {})))
        guards = (
            Guards(len(history.bundle.manifest.rows.classes), self._strikes, note) if self._settings.guards else None
        )
        self._mixer = Mixer(history.layout, self._settings, guards, self._memory)

    def training(self) -> Training:
        settings, round = self._settings, self._history.round
        coding = Coding(settings.bits_up, settings.coarseness_up * (settings.bits_up < 32), settings.keep)
        steps = self._pacer.rate(round), coding, self._pacer.clip(round)
        variants = settings.proximal, settings.logit_adjustment, settings.exact_loss
        return Training(draw(settings, round), settings.steps, *steps, *variants)

    def is_on_trial(self, name: str) -> bool:
        """It has one strike. Only more steps can show whether it has a rare class or wrong labels."""
        return self._strikes.get(name) == 1

    def aligned(self, training: Training, probes: Updates) -> tuple[Training, Floats | None]:
        """After FedEBA+'s first exchange: guide the devices' steps, or else keep their one-step mean for the mix."""
        with np.errstate(all="ignore"):
            vector, unfair = self._mixer.first_exchange(probes, self._history.round)
        if not np.abs(vector).max() < _LARGEST:
            return training, None
        if not unfair:
            return training, vector
        return dataclasses.replace(training, alpha=self._settings.alpha, guide=self._coded(vector, "guide")), None

    def prepare(
        self, training: Training, updates: Updates, one_step_mean: Floats | None
    ) -> tuple[Entry, dict[str, float]] | None:
        """The round's entry and the weights in it, or None if training has diverged."""
        round, loss = self._history.round, statistics.median_low(update.loss_before for update in updates.values())
        if self._settings.guards and self._trend.has_run_away(loss, round):
            return None
        with np.errstate(all="ignore"):
            b, weights = self._mixer.mix(updates, round, one_step_mean)
            if not np.abs(b).max() < _LARGEST / 1e3:
                return None
            return Entry(training.draw, self._coded(self._pacer.step(b, training.rate, round))), weights

    def commit(self, entry: Entry, training: Training, updates: Updates, invited: int) -> None:
        self._save()
        loss = sum(updates[name].loss for name in sorted(updates)) / len(updates)
        self._history.append(entry, time=time.time(), invited=invited, rate=training.rate, loss=loss)

    def roll_back(self) -> bool:
        """Go back to the last healthy model, at half the speed. False if that is not allowed, or has not helped."""
        pace, healthy = self._pacer.state, self._trend.healthy_round
        if not self._settings.guards or pace.caution < 0.5**_MOST_ROLLBACKS:
            return False
        pace.caution /= 2
        self._trend.rolled_back(self._history.round + 1)
        self._note("", "rolled back", f"training diverged; back to round {healthy} or before, with steps halved")
        self._save()
        self._history.revert(healthy, time=time.time())
        return True

    def _coded(self, b: Floats, *key: object) -> bytes:
        settings = self._settings
        coding = Coding(settings.bits_down, settings.coarseness_down * (settings.bits_down < 32))
        return codec.encode(b, self._history.layout, coding, settings.seed, self._history.round, *key)

    def _save(self) -> None:
        state = {"trend": vars(self._trend), "pace": vars(self._pacer.state)}
        self._store.facts.strategy_state = state | {"strikes": self._strikes, "memory": self._memory}
