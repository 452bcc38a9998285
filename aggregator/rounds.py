"""The course of a run. `Aggregator._run` reads top to bottom, and yields wherever it must wait."""

import json
import logging
import math
import time
from collections.abc import Callable, Generator
from typing import TypeVar

import numpy as np

from ..core import codec
from ..core.errors import DivergedError
from ..core.messages import EVALUATE, FINISH, PROFILE, TRAIN, Profile, Score, Stamp, Training
from ..core.replay import Entry
from ..core.schema import field_values
from ..edge_client.data import Table, prepare
from ..edge_client.trainer import Scored, Trainer
from .history import History
from .mixing import Contribution, mix
from .roster import sample
from .settings import Settings
from .spending import record_energy, usage_columns
from .store import TEST_SET, Store
from .switchboard import Exchange, Publish, Switchboard

log = logging.getLogger(__name__)

T = TypeVar("T")
Waiting = Generator[None, None, T]
_GATHER_S = 2.0
_DIVERGED_ATTEMPTS = 3
_LARGEST = 1e30  # a B below this stays finite when coded
_PROFILE_PATIENCE = 30  # deadlines


def local_rate(settings: Settings, round: int) -> float:
    """The step size of the round that follows `round` committed ones."""
    if settings.schedule == "constant":
        return settings.rate
    return settings.rate * (1 + math.cos(math.pi * round / settings.rounds)) / 2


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
        settings, board, round = self.settings, self.switchboard, self.history.round
        patience, diverged, failed = 1, 0, set[str]()
        while True:
            while not (ready := set(board.names("ready"))):
                yield
            cohort = sample(ready - failed or ready, settings.per_round, settings.seed, round)
            training = Training(round + 1, settings.steps, local_rate(settings, round), settings.bits_up, settings.clip)
            exchange = yield from self._exchange(TRAIN, cohort, training, patience)
            if len(exchange.answers) >= max(1, settings.quorum * len(cohort)):
                if self._commit(exchange):
                    return self._watch(self)
                diverged += 1
            else:
                board.note("", "no quorum", f"{len(exchange.answers)} of {len(cohort)} devices answered")
                diverged += not exchange.answers and "non-finite" in exchange.refusals.values()
            if diverged >= _DIVERGED_ATTEMPTS:
                self.store.commit()
                raise DivergedError(
                    f"Training diverged in round {round + 1}. Start a new run with a rate below "
                    f"{settings.rate:g}, and check that the data is scaled as the model expects."
                )
            failed |= exchange.refusals.keys()
            patience *= 2 if exchange.late else 1
            self._next_attempt()
            yield from self._pause(min(1.0, settings.deadline_s))

    def _commit(self, exchange: Exchange) -> bool:
        settings, history, training = self.settings, self.history, exchange.training
        assert training
        updates = {name: each for name, each in exchange.answers.items() if isinstance(each, Contribution)}
        b, weights = mix(updates, history.layout, settings)
        if not np.abs(b).max() < _LARGEST:
            return False
        coded = codec.encode(b, history.layout, settings.bits_down, settings.seed, history.round)
        self._record(exchange, weights)
        loss = sum(updates[name].loss for name in weights) / len(updates)
        facts = {"time": time.time(), "invited": len(exchange.invited), "rate": training.rate, "loss": loss}
        history.append(Entry(training.draw, coded), **facts)
        return True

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
        round = exchange.stamp.round + (phase == TRAIN)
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
