"""The course of a run. `Aggregator._run` reads top to bottom, and yields wherever it must wait."""

import logging
import math
from collections.abc import Callable, Generator, Mapping
from functools import partial

from ...core.bundle import kind_of
from ...core.errors import DivergedError
from ...core.mqtt.address import PREFIX
from ...core.protocol.messages import Phase, Profile, Score, Stamp, Training
from ...edge_client.data.table import Table, prepare
from ...edge_client.trainer import Scored, Trainer
from ..store.best import keep_if_best
from ..store.database import Store
from ..store.history import History
from ..store.tables.scores import TEST_SET
from ..strategy.choosing import choose_strategy
from ..strategy.interface import Contribution
from ..timetable import Timetable
from . import speeds
from .attempts import Attempt, Retries
from .exchange import Exchange
from .learner import Learner
from .roster import sample
from .stage_clock import stage_of
from .switchboard import Publish, Switchboard

log = logging.getLogger(__name__)

type Waiting[T] = Generator[None, None, T]
_GATHER_S = 2.0
_IDLE_COMMIT_S = 5.0
_CATCHING_UP_A_DEADLINE = 1000  # devices, when all fetch the last model at once
_PROFILE_PATIENCE = 30  # deadlines
_SUMMING_PATIENCE = 30  # deadlines, since every row goes through the model
_MOST_SUMMING_DEVICES = 100


class Aggregator:
    """Feed `switchboard` what arrives, and call `tick` after it and now and then, until `done`."""

    def __init__(
        self,
        store: Store,
        publish: Publish,
        *,
        strategy: object = None,
        test_data: Table | None = None,
        prefix: str = PREFIX,
    ) -> None:
        """`strategy` is what the user gave for that setting, since the store holds only the name of an object."""
        self.store, self.settings = store, store.settings
        self.history = History(store)
        self.switchboard = Switchboard(store, self.history, publish, prefix=prefix)
        note = partial(self.switchboard.note, loudly=False)
        self._learner = Learner(store, self.history, choose_strategy(self.settings, strategy), note)
        self.timetable, self.done = Timetable(store), False
        self._thinner = None if store.facts.simulated else store.thinner()  # baselines repeat a simulation's cohorts
        self._test = None
        if test_data:
            data = prepare(test_data, self.history.bundle.manifest.rows)
            if test_data.is_test is None:
                data = data.all_held_out()
            self._test = Trainer(self.history.bundle, self.settings.layout, self.history.weights), data
        self._attempt, self._turnout, self.now = store.facts.attempt, store.facts.turnout, 0.0
        # Unknown if 0.1.0 began the run.
        self._earlier_training_s = max(store.rounds.training_s().values(), default=None if store.round else 0.0)
        self._script = self._run()

    def tick(self, now: float) -> None:
        self.now = now
        self.switchboard.tick(now)
        self.done = next(self._script, True) is True

    def _run(self) -> Waiting[None]:
        settings, history, board = self.settings, self.history, self.switchboard
        self.store.facts.finished = False
        self._next_attempt()
        yield from self._gather()
        if settings.profile and not self.store.devices.profiles():
            names = board.names("ready", "fetching", "declined")
            self._record((yield from self._exchange(Phase.PROFILE, names, patience=_PROFILE_PATIENCE)))
        while not (history.round >= settings.rounds or self.timetable.is_over()):
            due = history.round and settings.evaluate_every and history.round % settings.evaluate_every == 0
            if due and not self._scorers():
                yield from self._evaluate(sample(board.names("ready"), settings.panel, settings.seed, -1))
                if self.timetable.is_over():
                    break
            if self._thinner:
                self._thinner.tidy()
            yield from self._idle(lambda: self.timetable.is_out_of_time() or self.timetable.may_start(self.now))
            yield from self._train()
            self._note_training_time()
        yield from self._roll_call()
        patience = max(1, len(board.members) / _CATCHING_UP_A_DEADLINE)
        if not (scorers := self._scorers()) or scorers <= settings.panel < len(board.members):
            if scorers:  # only the panel has scored this round
                self._next_attempt()
            yield from self._evaluate(board.names("ready", "fetching"), patience)
        present = board.names("ready", "fetching", "silent", "declined")
        self._record((yield from self._exchange(Phase.FINISH, present, patience=patience)))
        self.store.facts.finished = True
        self.store.commit()

    def _next_attempt(self) -> None:
        """Stored first, so that no stamp is ever used for two exchanges."""
        self._attempt += 1
        self.store.facts.attempt = self._attempt
        self.store.commit()

    def _note_training_time(self) -> None:
        if self._earlier_training_s is not None and not self.store.facts.simulated:
            training_s = self._earlier_training_s + self.switchboard.clock.seconds(self.now)["training"]
            self.store.rounds.set_training_s(self.history.round, training_s)

    def _scorers(self) -> int:
        return self.store.scores.count(self.history.round)

    def _idle(self, until: Callable[[], object]) -> Waiting[None]:
        """Between exchanges."""
        commit_at = self.now + _IDLE_COMMIT_S
        while not until():
            self.switchboard.clock.enter("idling", self.now)
            if self.now >= commit_at:  # so that a report shows what was noted meanwhile
                commit_at = self.now + _IDLE_COMMIT_S
                self.store.commit()
            yield

    def _pause(self, duration_s: float) -> Waiting[None]:
        end = self.now + duration_s
        return self._idle(lambda: self.now >= end)

    def _gather(self) -> Waiting[None]:
        """A new run waits for `min_devices`. A resumed one does not wait for ever for a device that has died."""
        board, settings = self.switchboard, self.settings
        wanted, began = settings.min_devices or 1, self.now
        log.info("Waiting for %d device%s.", wanted, "s" if wanted > 1 else "")

        def gathered() -> bool:
            bounded = self.history.round or self.timetable.is_out_of_time()
            return len(board.names("ready")) >= wanted or bool(bounded and self.now >= began + settings.deadline_s)

        yield from self._idle(gathered)
        if not settings.min_devices:
            yield from self._pause(_GATHER_S)

    def _roll_call(self) -> Waiting[None]:
        """A device that we take to be gone may only have been unheard, and should get the last model too."""
        board, end = self.switchboard, self.now + _GATHER_S
        board.poll(board.names("offline", "silent"), self._stamp(Phase.EVALUATE))
        yield from self._idle(lambda: self.now >= end or not board.names("offline", "silent"))

    def _stamp(self, phase: Phase) -> Stamp:
        return Stamp(self.switchboard.announcement.run, self._attempt, self.history.round, phase)

    def _exchange(
        self,
        phase: Phase,
        names: list[str],
        training: Training | None = None,
        patience: float = 1,
        enough: float = math.inf,
    ) -> Waiting[Exchange]:
        board, settings = self.switchboard, self.settings
        stamp = self._stamp(phase)
        exchange = Exchange(
            stamp, names, settings.deadline_s * patience, settings.grace_s * patience, training, enough=enough
        )
        if training and settings.fit_steps:
            accounts = {name: board.members[name].account for name in names}
            exchange.steps = speeds.fitted_steps(
                accounts, training.steps, settings.deadline_s, self._learner.strategy.needs_all_steps
            )
        board.clock.enter(stage_of(phase), self.now)
        board.open(exchange)
        while exchange.owing:
            yield
        board.exchange = None
        return exchange

    def _train(self) -> Waiting[None]:
        """Commit one round, in as many attempts as it takes, unless the run's time is up first."""
        retries = Retries()
        while not retries.has_diverged:
            yield from self._idle(lambda: self.timetable.is_out_of_time() or self.switchboard.names("ready"))
            if self.timetable.is_out_of_time():
                return
            attempt = yield from self._ask_cohort(retries)
            if attempt.has_quorum:
                if not self._commit(attempt):
                    self._roll_back()
                return
            self._note_no_quorum(attempt)
            retries.learn_from(attempt)
            if not retries.has_diverged:
                self._next_attempt()
                yield from self._pause(min(1.0, self.settings.deadline_s))
        self._roll_back()

    def _ask_cohort(self, retries: Retries) -> Waiting[Attempt]:
        """Sample devices, probe them if the strategy wants that, and have them train."""
        settings, ready = self.settings, set(self.switchboard.names("ready"))
        if summing := self._learner.summing():
            cohort = sample(ready - retries.refused or ready, _MOST_SUMMING_DEVICES, settings.seed, 0)
            exchange = yield from self._exchange(Phase.TRAIN, cohort, summing, _SUMMING_PATIENCE * retries.patience)
            quorum = max(1, settings.quorum * len(cohort))
            return Attempt(cohort=cohort, quorum=quorum, training=summing, probe=None, exchange=exchange)
        count = speeds.over_selected(settings, self._turnout)
        cohort = sample(ready - retries.refused or ready, count, settings.seed, self.history.round, settings.tenure)
        quorum = max(1, settings.quorum * min(settings.per_round or len(cohort), len(cohort)))
        enough = max(quorum, min(settings.per_round or math.inf, int(self._turnout * len(cohort) + 0.5)))
        ask = partial(self._exchange, patience=retries.patience, enough=enough)
        probe = None
        if probing := self._learner.probe():
            probe = yield from ask(Phase.PROBE, cohort, probing)
        training = self._learner.training(probe.updates if probe else {})
        exchange = yield from ask(Phase.TRAIN, list(probe.answers) if probe else cohort, training)
        return Attempt(cohort=cohort, quorum=quorum, training=training, probe=probe, exchange=exchange)

    def _commit(self, attempt: Attempt) -> bool:
        """False, with nothing committed, if training has diverged."""
        updates, invited = attempt.exchange.updates, len(attempt.cohort)
        if not (prepared := self._learner.prepare(attempt.training, updates)):
            return False
        if attempt.probe:
            self._record(attempt.probe)
        self._record(attempt.exchange, prepared.weights)
        self._turnout = speeds.next_turnout(self._turnout, len(updates), invited)
        self.store.facts.turnout = self._turnout
        self._learner.commit(prepared.entry, attempt.training, updates, invited)
        return True

    def _note_no_quorum(self, attempt: Attempt) -> None:
        board = self.switchboard
        for name in attempt.exchange.usage:  # what they spent counts, though their updates do not
            self.store.devices.save_account(name, board.members[name].account)
        board.note("", "no quorum", f"{len(attempt.exchange.updates)} of {len(attempt.cohort)} devices answered")

    def _roll_back(self) -> None:
        if not self._learner.roll_back():
            self.store.commit()
            raise DivergedError(
                f"Training diverged in round {self.history.round + 1}. Start a new run with --layout "
                f"{kind_of(self.settings.layout)} and a rate below {self.settings.rate:g}, "
                "and check that the data is scaled as the model expects."
            )

    def _evaluate(self, names: list[str], patience: float = 1) -> Waiting[None]:
        exchange = yield from self._exchange(Phase.EVALUATE, names, patience=patience)
        self._record(exchange)
        scores: dict[str, Score | Scored] = {
            name: each for name, each in exchange.answers.items() if isinstance(each, Score)
        }
        if self._test:
            scores[TEST_SET] = self._test[0].score(self._test[1])
        for name, score in scores.items():
            labels = sum(tally.actual for tally in score.tallies)
            self.store.scores.add(
                self.history.round,
                name,
                rows=score.rows,
                loss=score.loss if score.rows else None,
                accuracy=sum(tally.correct for tally in score.tallies) / labels if labels else None,
                class_counts=score.tallies,
            )
        keep_if_best(self.store, self.history.round, self.history.weights)

    def _record(self, exchange: Exchange, weights: Mapping[str, float] | None = None) -> None:
        """An update is filed under the round that it makes; other answers under the round that they saw."""
        phase = exchange.stamp.phase
        round = exchange.stamp.round + (phase in (Phase.PROBE, Phase.TRAIN))
        for name, answer in exchange.answers.items():
            usage, member = exchange.usage[name], self.switchboard.members[name]
            if phase == Phase.TRAIN and isinstance(answer, Contribution):
                member.account.rows, member.account.updates = answer.rows, member.account.updates + 1
            traffic = member.account.take_unfiled_bytes()
            self.store.devices.save_account(name, member.account)
            self.store.answers.add(
                round,
                phase,
                name,
                usage,
                traffic,
                rows=getattr(answer, "rows", None),
                loss=getattr(answer, "loss", None),
                weight=weights.get(name) if weights else None,
            )
            if member.health and (source := member.health.energy_source):
                milliwatts = usage.energy.idle_milliwatts if usage.energy else None
                for portion, spent in member.energy.take().items():
                    idle_watts = milliwatts and milliwatts / 1000
                    self.store.energy.add(round, name, source, portion, **spent._asdict(), idle_watts=idle_watts)
            if isinstance(answer, Profile):
                self.store.devices.save_profile(name, answer.json)
