"""The aggregator's side of the protocol: it carries one exchange at a time to a set of devices and back.

It has no socket and no clock. The rules:
- A status from another run gets the announcement. A status from a device that owes an answer gets the
  invitation again, with whatever the device now lacks. Silence gets a poll, at growing intervals.
- An answer counts once, only from a device that owes one, and only under the open exchange's stamp.
- An exchange closes when nobody owes an answer. A device owes none once it leaves or declines, has been silent for
  longer than its speed allows, or has missed the deadline. A late answer still tells its speed.
- A device that turns up while the run is finishing is invited too.
- What is amiss in a device's data is an event, once. Text that a device wrote is never kept.
- A device that floods is ignored for the rest of the second.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from ...core import notices
from ...core.errors import PeerError
from ...core.method import head
from ...core.mqtt.address import is_name
from ...core.protocol import messages
from ...core.protocol.messages import (
    MAX_PAYLOAD_BYTES,
    MOST_NOTICES,
    Announcement,
    Answer,
    Departure,
    Fetch,
    Health,
    Invitation,
    Phase,
    Poll,
    Profile,
    Proof,
    Score,
    Stamp,
    Status,
    Update,
    bundle_name,
    snapshot_name,
)
from ...core.protocol.transfer import serve_chunk
from ..store.database import Store
from ..store.history import History
from ..store.tables.devices import Account
from . import speeds, troubles
from .answers import accept
from .exchange import Exchange
from .ledger import CountingChannel
from .roster import MAX_DEVICES, Member
from .stage_clock import StageClock

log = logging.getLogger(__name__)

Publish = Callable[[str | None, bytes], None]  # to one device, or with no name to all
_FIRST_POLL_S = 2.0
_LOOK_S = 0.05
_RECALLS_S = (4, 12, 24)  # after connecting: a broker drops some statuses when a whole fleet speaks at once
_EXCHANGE_BYTES = 128 << 20  # of log entries on their way at once, which the broker may have to hold
_MOST_MESSAGES_A_SECOND = 200  # other than those of a download
_COMEBACKS = 3  # fewer could be messages that were delayed


class Switchboard:
    def __init__(self, store: Store, history: History, publish: Publish, *, prefix: str) -> None:
        """`prefix` is that of the topics, which count among a device's bytes."""
        self._store, self._history, self._publish, self._prefix = store, history, publish, prefix
        self.clock = StageClock()
        settings, bundle = store.settings, history.bundle
        sizes = bundle.path.stat().st_size, sum(bundle.manifest.memory(settings.layout).values())
        self.announcement = Announcement(store.facts.run_id, settings.seed, settings.layout, bundle.sha256, *sizes)
        self._deadline_s, self._classes = settings.deadline_s, bundle.manifest.rows.tallied_classes
        inputs = bundle.manifest.head_inputs
        self._sums_size = head.vector_size(classes=self._classes, inputs=inputs) if inputs else 0
        self.members: dict[str, Member] = {}
        for name, account in store.devices.accounts().items():
            self._add_member(name, account)
        self.exchange: Exchange | None = None
        self._unheard, self._connected_s = set[str](), 0
        self._noted: defaultdict[str, set[object]] = defaultdict(set)  # by device, what is an event already
        self._opened_at = self._poll_at = self._look_at = self._ticked_at = 0.0

    def names(self, *states: str) -> list[str]:
        return [name for name, member in self.members.items() if member.state in states]

    def connected(self) -> None:
        self._publish(None, messages.encode(self.announcement))
        self._unheard, self._connected_s = set(self.members), 0

    def open(self, exchange: Exchange) -> None:
        """The deadline runs from the next tick."""
        self.exchange, exchange.owing, self._opened_at = exchange, set(exchange.invited), -1.0
        members = [self.members[name] for name in exchange.invited]
        for member in members:
            member.invited()
        self._invite(member for member in members if member.state != "fetching")

    def tick(self, now: float) -> None:
        if now - self._ticked_at >= 1:
            self._ticked_at = now
            for member in self.members.values():
                member.channel.tick(now)
            self._connected_s += 1
            if self._connected_s in _RECALLS_S:
                self.poll(sorted(self._unheard), Stamp(self.announcement.run, 0, 0, Phase.PROFILE))
        if not (exchange := self._timed(now)):
            return
        if now >= self._look_at:
            self._look_at = now + _LOOK_S
            for name in self._overdue(exchange, now):
                self._give_up(exchange, self.members[name], now)
        if now >= self._poll_at:
            self._poll_at = now + (now - self._opened_at)
            self.poll(sorted(exchange.owing), exchange.stamp)

    def poll(self, names: Iterable[str], stamp: Stamp) -> None:
        for name in names:
            self.members[name].channel.send(Poll(stamp))

    def receive(self, name: str, payload: bytes, now: float) -> None:
        """`name` comes from the topic, which the broker has tied to a credential."""
        self._timed(now)
        if name not in self.members and (not is_name(name) or len(self.members) >= MAX_DEVICES):
            return self.note(
                name, "refused unwelcome", f"its name is not valid, or the run has {MAX_DEVICES:,} devices"
            )
        member = self.members.get(name) or self._add_member(name, Account())
        if (excess := member.count_messages(now, 1) - _MOST_MESSAGES_A_SECOND) > 0:
            if excess == 1:
                self.note(name, "flooding", "it is ignored for a second. If this goes on, revoke it")
            return
        member.heard_at = now
        member.expect_status()
        try:
            match message := member.channel.receive(payload, now):
                case Status():
                    self._on_status(member, message, now)
                case Departure(boot):
                    if boot == member.account.boot:  # a dead process's will can arrive after its successor
                        self._excuse(member, "offline")
                case Update() | Score() | Proof() | Profile():
                    self._on_answer(member, message, now)
                case Fetch():
                    member.count_messages(now, -1)
                    self._on_fetch(member, message)
                    self._store.devices.save_account(name, member.account)  # it may never answer
                case Health():
                    self._on_health(member, message)
                case None:
                    member.count_messages(now, -1)
                case _:
                    raise PeerError("malformed", f"a device may not send {type(message).__name__}")
        except PeerError as error:
            self.note(name, f"refused {error.reason}", str(error))
            if error.reason == "version":
                self._excuse(member, "incompatible")
                member.reason = str(error)
                member.channel.send(self.announcement)  # which it will refuse in turn, and say why

    def note(self, device: str, kind: str, detail: str, *, loudly: bool = True) -> None:
        """Count an event. Past the first hundred of a kind, it is logged only as its count doubles.

        The guards act often, so unless `loudly`, what concerns one device is left to the report.
        """
        count = self._store.events.add(self._history.round, device[:64], kind, detail)
        if (loudly or not device) and (count <= 100 or count.bit_count() == 1):
            who = f", {device[:64]!r}" if device else ""
            log.warning("Round %d%s: %s: %s", self._history.round + 1, who, kind, ascii(detail[:300])[1:-1])

    def _add_member(self, name: str, account: Account) -> Member:
        largest_bytes = 8 * self._history.layout.k + 4 * self._sums_size + MAX_PAYLOAD_BYTES
        publish = partial(self._publish, name)
        channel = CountingChannel(publish, largest_bytes, account=account, prefix=self._prefix, name=name)
        self.members[name] = Member(name, channel, account)
        return self.members[name]

    def _timed(self, now: float) -> Exchange | None:
        """The open exchange, with its clock started."""
        if self.exchange and self._opened_at < 0:
            self._opened_at, self._poll_at = now, now + min(_FIRST_POLL_S, self.exchange.deadline_s / 4)
            self._look_at = now + _LOOK_S
        return self.exchange

    def _overdue(self, exchange: Exchange, now: float) -> list[str]:
        if now >= self._opened_at + exchange.deadline_s:
            return sorted(exchange.owing)
        hurried, overdue = len(exchange.answers) >= exchange.enough, []
        expected = {
            name: speeds.expected_s(self.members[name].account, exchange.stamp.phase, exchange.steps_of(name))
            for name in (exchange.invited if hurried else exchange.owing)
        }
        # A round that has enough takes a newcomer to be no slower than the slowest that it knows.
        most_s = max(filter(math.isfinite, expected.values()), default=math.inf) if hurried else math.inf
        for name in sorted(exchange.owing):
            member = self.members[name]
            allowance_s = speeds.allowance_s(min(expected[name], most_s), exchange.grace_s, hurried=hurried)
            fetching = not hurried and (member.state == "fetching" or member.channel.receiving)
            if not fetching and now - max(self._opened_at, member.heard_at or 0) >= allowance_s:
                overdue.append(name)
        return overdue

    def _give_up(self, exchange: Exchange, member: Member, now: float) -> None:
        member.state, member.overdue = "silent", (exchange.stamp, self._opened_at)
        exchange.owing.remove(member.name)
        exchange.late.add(member.name)
        detail = f"no answer within {now - self._opened_at:.3g} s"
        if (step_s := member.account.step_s or 0) * exchange.steps_of(member.name) > exchange.deadline_s:
            detail += f", and one step takes it {step_s:.3g} s. Raise --deadline-s"
        self.note(member.name, "late", detail)
        member.channel.send(Poll(exchange.stamp))  # one that is merely slow comes back by answering this

    def _invite(self, members: Iterable[Member]) -> None:
        exchange, ways = self.exchange, {}
        assert exchange
        for member in members:
            if (held := member.account.round) not in ways:
                ways[held] = self._history.catch_up(held, _EXCHANGE_BYTES // len(exchange.invited))
            base, entries, snapshot = ways[held]
            digest, training = self._history.digest, exchange.training_of(member.name)
            member.channel.send(Invitation(exchange.stamp, digest, base, entries, training, snapshot, member.receipt))
            member.receipt = ""

    def _excuse(self, member: Member, state: str) -> None:
        member.state = state
        member.channel.withdraw()
        if self.exchange:
            self.exchange.owing.discard(member.name)

    def _on_status(self, member: Member, status: Status, now: float) -> None:
        if status.boot != member.account.boot:
            member.rebooted(status.boot)
            self._store.devices.save_account(member.name, member.account)
            if member.comebacks >= _COMEBACKS:
                self.note(member.name, "name shared", "two devices take turns under this name. Flash one with another")
        member.counted_before_status = None
        self._unheard.discard(member.name)
        if status.poll is None:  # it may have been away, and have lost what we asked for
            member.channel.restart(now)
        exchange = self.exchange
        if exchange and exchange.stamp.phase == Phase.FINISH and member.name not in exchange.answers:
            if member.name not in exchange.invited:
                exchange.invited.append(member.name)
            exchange.owing.add(member.name)
        if status.run != self.announcement.run:
            member.state = "fetching"
            return member.channel.send(self.announcement)
        member.state = status.state
        self._hear_troubles(member, status)
        if status.state == "declined":
            return self._excuse(member, "declined")
        if status.state == "fetching":
            return
        member.account.is_set_up = True
        member.energy.ready(self.clock, now)
        if status.round > member.account.round:  # it is paging through the log
            member.count_messages(now, -1)
        if status.round != member.account.round:
            member.account.round, member.account.digest = status.round, None
            if status.round < 0:
                self.note(member.name, "resynchronised", "its weights differed from the aggregator's")
        # The answer to an older poll may have crossed the invitation, and so says nothing about it.
        owes = exchange and member.name in exchange.owing and status.poll in (None, exchange.stamp)
        if owes and not member.channel.receiving:
            self._invite([member])

    def _hear_troubles(self, member: Member, status: Status) -> None:
        rows, findings = self._history.bundle.manifest.rows, troubles.findings(status)
        member.reason = troubles.reason(status, rows, member.health)
        member.findings = tuple(notices.describe(finding, rows) for finding in findings)
        for finding, sentence in zip(findings, member.findings, strict=True):
            self._note_once(member, notices.subject(finding), finding.kind, sentence)

    def _on_health(self, member: Member, health: Health) -> None:
        if troubles.is_from_old_client(health):
            self._note_once(member, "old client", "old client", troubles.UPGRADE)
        member.health = health = troubles.in_our_words(health)
        member.account.version, member.account.board = health.version, health.board

    def _note_once(self, member: Member, subject: object, kind: str, detail: str) -> None:
        if subject not in (noted := self._noted[member.name]) and len(noted) < MOST_NOTICES:
            noted.add(subject)
            self.note(member.name, kind, detail)

    def _on_answer(self, member: Member, answer: Answer, now: float) -> None:
        exchange, stamp = self.exchange, answer.stamp
        if stamp == member.answered:
            raise PeerError("duplicate", f"it has answered for round {stamp.round + 1} already")
        if not exchange or stamp != exchange.stamp or member.name not in exchange.owing:
            member.receipt = "stale"
            if member.overdue and member.overdue[0] == stamp:
                speeds.observe(member.account, answer, now - member.overdue[1], self._deadline_s)
                member.overdue = None
            raise PeerError("stale", f"its answer for round {stamp.round + 1} is not awaited")
        self._excuse(member, "ready")
        member.answered, account = stamp, member.account
        account.round = stamp.round
        try:
            sums_size = self._sums_size if exchange.training and exchange.training.head_sums else 0
            exchange.answers[member.name] = accept(answer, self._history.layout, self._classes, sums_size=sums_size)
        except PeerError as error:
            exchange.refusals[member.name] = member.receipt = error.reason
            raise
        # A device answers only once its own digest has matched the invitation's.
        account.digest = (answer.digest[:8] if isinstance(answer, Proof) else self._history.digest).hex()
        speeds.observe(account, answer, now - self._opened_at, self._deadline_s)
        member.energy.add(answer, self.clock, now, is_first=not account.has_answered)
        account.charge(answer.usage, answer_bytes=member.channel.latest_bytes)
        exchange.usage[member.name] = answer.usage

    def _on_fetch(self, member: Member, fetch: Fetch) -> None:
        run, round = self.announcement, fetch.name.rpartition("-")[2]
        path = self._history.bundle.path if fetch.name == bundle_name(run.bundle_sha256) else None
        if round.isdecimal() and len(round) < 16 and fetch.name == snapshot_name(run.run, int(round)):
            path = self._history.checkpoint_path(int(round))
        if path:
            with suppress(FileNotFoundError), path.open("rb") as file:
                return member.channel.send(serve_chunk(fetch, file))
        member.channel.send(serve_chunk(fetch, None))
