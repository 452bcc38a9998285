"""The course of a run. `Aggregator._run` reads top to bottom, and yields wherever it must wait."""

import json
import logging
import math
from collections.abc import Callable, Generator
from dataclasses import replace
from functools import partial
from typing import TypeVar

from ..core.errors import DivergedError
from ..core.messages import EVALUATE, FINISH, PROBE, PROFILE, TRAIN, Profile, Score, Stamp, Training
from ..core.schema import field_values
from ..edge_client.data import Table, prepare
from ..edge_client.trainer import Scored, Trainer
from .history import History
from .learning import Learner
from .mixing import Contribution
from .roster import sample
from .spending import record_energy, usage_columns
from .store import TEST_SET, Store
from .switchboard import Exchange, Publish, Switchboard

log = logging.getLogger(__name__)

T = TypeVar("T")
Waiting = Generator[None, None, T]
_GATHER_S = 2.0
_DIVERGED_ATTEMPTS = 2
_PROFILE_PATIENCE = 30  # deadlines


def _updates(exchange: Exchange) -> dict[str, Contribution]:
    return {name: each for name, each in exchange.answers.items() if isinstance(each, Contribution)}


class Aggregator:
    """Feed `switchboard` what arrives, and call `tick` after it and now and then, until `done`."""

    def __init__(
        self,
        store: Store,
        publish: Publish,
        *,
        test_data: Table | None = None,
        watch: Callable[["Aggregator"], None] | None = None,
    ) -> None:
        """`watch` is called after each committed round and evaluation, before any device hears of it."""
        self.store, self.settings, self._watch = store, store.settings, watch or (lambda _: None)
        self.history = History(store)
        self.switchboard = Switchboard(store, self.history, publish)
        self._learner = Learner(store, self.history, partial(self.switchboard.note, loudly=False))
        self.done = False
        self._test = None
        if test_data:
            data = prepare(test_data, self.history.bundle.manifest.rows)
            if test_data.is_test is None:
                data = data.all_held_out()
            self._test = Trainer(self.history.bundle, self.settings.layout, self.history.weights), data
        self._attempt, self._now = store.fact("attempt", -1), 0.0
        self._script = self._run()

    def tick(self, now: float) -> None:
        self._now = now
        self.switchboard.tick(now)
        self.done = next(self._script, True) is True

    def _run(self) -> Waiting[None]:
        settings, history = self.settings, self.history
        self.store.set_fact("finished", False)
        self._next_attempt()
        yield from self._gather()
        if settings.profile and not self.store.one("SELECT 1 FROM profiles"):
            names = self.switchboard.names("ready", "fetching", "declined")
            self._record((yield from self._exchange(PROFILE, names, patience=_PROFILE_PATIENCE)))
        while True:
            last = history.round >= settings.rounds
            due = history.round and settings.evaluate_every and history.round % settings.evaluate_every == 0
            if (last or due) and not self.store.one("SELECT 1 FROM scores WHERE round = ?", history.round):
                yield from self._evaluate(last)
            if last:
                break
            yield from self._train()
        present = self.switchboard.names("ready", "fetching", "silent", "declined")
        self._record((yield from self._exchange(FINISH, present)))
        self.store.set_fact("finished", True)
        self.store.commit()

    def _next_attempt(self) -> None:
        """Stored first, so that no stamp is ever used for two exchanges."""
        self._attempt += 1
        self.store.set_fact("attempt", self._attempt)
        self.store.commit()

    def _pause(self, duration_s: float, unless: Callable[[], object] = lambda: False) -> Waiting[None]:
        until = self._now + duration_s
        while self._now < until and not unless():
            yield

    def _gather(self) -> Waiting[None]:
        """A new run waits for `min_devices`. A resumed one does not wait for ever for a device that has died."""
        board, settings = self.switchboard, self.settings
        wanted = settings.min_devices or 1
        log.info("Waiting for %d device%s.", wanted, "s" * (wanted > 1))
        patience_s = settings.deadline_s if self.history.round else math.inf
        yield from self._pause(patience_s, unless=lambda: len(board.names("ready")) >= wanted)
        if not settings.min_devices:
            yield from self._pause(_GATHER_S)

    def _exchange(
        self, phase: int, names: list[str], training: Training | None = None, patience: float = 1
    ) -> Waiting[Exchange]:
        board = self.switchboard
        stamp = Stamp(board.announcement.run, self._attempt, self.history.round, phase)
        board.open(exchange := Exchange(stamp, names, self.settings.deadline_s * patience, training))
        while exchange.owing:
            yield
        board.exchange = None
        return exchange

    def _train(self) -> Waiting[None]:
        """Commit one round, in as many attempts as it takes."""
        settings, board, learner, round = self.settings, self.switchboard, self._learner, self.history.round
        patience, not_finite, failed = 1, 0, set[str]()
        while True:
            while not (ready := set(board.names("ready"))):
                yield
            cohort = sample(ready - failed or ready, settings.per_round, settings.seed, round)
            training, one_step_mean, probe = learner.training(), None, None
            if settings.alignment == "full":
                probe = yield from self._exchange(PROBE, cohort, replace(training, steps=1, exact_loss=False), patience)
                if probes := _updates(probe):
                    training, one_step_mean = learner.aligned(training, probes)
            exchange = yield from self._exchange(TRAIN, list(probe.answers) if probe else cohort, training, patience)
            refusals, updates = exchange.refusals | (probe.refusals if probe else {}), _updates(exchange)
            if len(updates) >= max(1, settings.quorum * len(cohort)):
                if prepared := learner.prepare(training, updates, one_step_mean):
                    if probe:
                        self._record(probe)
                    self._record(exchange, prepared[1])
                    learner.commit(prepared[0], training, updates, len(cohort))
                    return self._watch(self)
                break
            board.note("", "no quorum", f"{len(updates)} of {len(cohort)} devices answered")
            not_finite += not updates and "non-finite" in refusals.values()
            if not_finite >= _DIVERGED_ATTEMPTS:
                break
            failed |= refusals.keys()
            patience *= 2 if exchange.late or (probe and probe.late) else 1
            self._next_attempt()
            yield from self._pause(min(1.0, settings.deadline_s))
        if not learner.roll_back():
            self.store.commit()
            raise DivergedError(
                f"Training diverged in round {round + 1}. Start a new run with a rate below "
                f"{settings.rate:g}, and check that the data is scaled as the model expects."
            )
        self._watch(self)

    def _evaluate(self, last: bool) -> Waiting[None]:
        states = ("ready", "fetching") if last else ("ready",)
        exchange = yield from self._exchange(EVALUATE, self.switchboard.names(*states))
        self._record(exchange)
        scores: dict[str, Score | Scored] = {
            name: each for name, each in exchange.answers.items() if isinstance(each, Score)
        }
        if self._test:
            scores[TEST_SET] = self._test[0].score(self._test[1])
        for name, score in scores.items():
            labels = sum(tally.actual for tally in score.tallies)
            self.store.put(
                "scores",
                round=self.history.round,
                device=name,
                rows=score.rows,
                loss=score.loss if score.rows else None,
                accuracy=sum(tally.correct for tally in score.tallies) / labels if labels else None,
                tallies=json.dumps([field_values(tally) for tally in score.tallies]),
            )
        self.store.commit()
        self._watch(self)

    def _record(self, exchange: Exchange, weights: dict[str, float] | None = None) -> None:
        """An update is filed under the round that it makes; other answers under the round that they saw."""
        phase = exchange.stamp.phase
        round = exchange.stamp.round + (phase in (PROBE, TRAIN))
        for name, answer in exchange.answers.items():
            usage, health = exchange.usage[name], self.switchboard.members[name].health
            self.store.put(
                "answers",
                round=round,
                phase=phase,
                device=name,
                rows=getattr(answer, "rows", None),
                loss=getattr(answer, "loss", None),
                weight=weights and weights[name],
                **usage_columns(usage),
            )
            if (energy := usage.energy) and health and health.energy_source:
                spent = {"joules": energy.millijoules / 1000, "metered_s": energy.metered_ms / 1000}
                idle_watts = energy.idle_milliwatts and energy.idle_milliwatts / 1000
                record_energy(self.store, round, name, health.energy_source, **spent, idle_watts=idle_watts)
            if isinstance(answer, Profile):
                self.store.put("profiles", device=name, json=answer.json)
