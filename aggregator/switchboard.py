"""The aggregator's side of the protocol: it carries one exchange at a time to a set of devices and back.

It has no socket and no clock. The rules:
- A status from another run gets the announcement. A status from a device that owes an answer gets the
  invitation again, with whatever the device now lacks. Silence gets a poll, at growing intervals.
- An answer counts once, only from a device that owes one, and only under the open exchange's stamp.
- An exchange closes when nobody owes an answer, or at its deadline. A device that leaves or declines owes none.
"""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from ..core import messages
from ..core.address import is_name
from ..core.errors import PeerError
from ..core.messages import (
    MAX_PAYLOAD_BYTES,
    TRAIN,
    Announcement,
    Answer,
    Departure,
    Fetch,
    Health,
    Invitation,
    Poll,
    Profile,
    Proof,
    Score,
    Stamp,
    Status,
    Training,
    Update,
    Usage,
    bundle_name,
    snapshot_name,
)
from ..core.transfer import Channel, serve_chunk
from .answers import Accepted, accept, trimmed
from .history import History
from .roster import MAX_DEVICES, Member, store_account, stored_accounts
from .store import Store

log = logging.getLogger(__name__)

Publish = Callable[[str | None, bytes], None]  # to one device, or with no name to all
_FIRST_POLL_S = 2.0


@dataclass
class Exchange:
    stamp: Stamp
    invited: list[str]
    deadline_s: float
    training: Training | None = None
    answers: dict[str, Accepted] = field(default_factory=dict)
    usage: dict[str, Usage] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)
    owing: set[str] = field(default_factory=set)
    late: set[str] = field(default_factory=set)


class Switchboard:
    def __init__(self, store: Store, history: History, publish: Publish) -> None:
        self._store, self._history, self._publish = store, history, publish
        settings, bundle = store.settings, history.bundle
        sizes = bundle.path.stat().st_size, sum(bundle.manifest.memory(settings.layout).values())
        self.announcement = Announcement(store.fact("run"), settings.seed, settings.layout, bundle.sha256, *sizes)
        self.members: dict[str, Member] = {}
        for name, account in stored_accounts(store).items():
            self._member(name).account = account
        self.exchange: Exchange | None = None
        self._opened_at = self._poll_at = self._ticked_at = 0.0

    def names(self, *states: str) -> list[str]:
        return [name for name, member in self.members.items() if member.state in states]

    def connected(self) -> None:
        self._publish(None, messages.encode(self.announcement))

    def open(self, exchange: Exchange) -> None:
        """The deadline runs from the next tick."""
        self.exchange, exchange.owing, self._opened_at = exchange, set(exchange.invited), -1.0
        self._invite(self.members[name] for name in exchange.invited if self.members[name].state != "fetching")

    def tick(self, now: float) -> None:
        if now - self._ticked_at >= 1:
            self._ticked_at = now
            for member in self.members.values():
                member.channel.tick(now)
        if not (exchange := self.exchange):
            return
        if self._opened_at < 0:
            self._opened_at, self._poll_at = now, now + min(_FIRST_POLL_S, exchange.deadline_s / 4)
        if now >= self._opened_at + exchange.deadline_s:
            for name in sorted(exchange.owing):
                self.members[name].state = "silent"
                self.note(name, "late", f"no answer within {exchange.deadline_s:g} s")
            exchange.late |= exchange.owing
            self._poll(exchange)  # one that is merely slow comes back by answering this
            exchange.owing.clear()
        elif now >= self._poll_at:
            self._poll_at = now + (now - self._opened_at)
            self._poll(exchange)

    def receive(self, name: str, payload: bytes, now: float) -> None:
        """`name` comes from the topic, which the broker has tied to a credential."""
        try:
            if name not in self.members and (not is_name(name) or len(self.members) >= MAX_DEVICES):
                raise PeerError("unwelcome", f"its name is not valid, or the run has {MAX_DEVICES:,} devices")
            member = self._member(name)
            member.heard_at = now
            match message := member.channel.receive(payload, now):
                case Status():
                    self._on_status(member, message)
                case Departure(boot):
                    if boot == member.account.boot:  # a dead process's will can arrive after its successor
                        self._excuse(member, "offline")
                case Update() | Score() | Proof() | Profile():
                    self._on_answer(member, message)
                case Fetch():
                    self._on_fetch(member, message)
                case Health():
                    member.health = health = trimmed(message)
                    member.account.version, member.account.board = health.version, health.board
                case None:
                    pass
                case _:
                    raise PeerError("malformed", f"a device may not send {type(message).__name__}")
        except PeerError as error:
            self.note(name, f"refused {error.reason}", str(error))

    def note(self, device: str, kind: str, detail: str, *, loudly: bool = True) -> None:
        """Count an event. Past the first hundred of a kind, only every hundredth is logged.

        The guards act often, so unless `loudly`, what concerns one device is left to the report.
        """
        count = self._store.note(self._history.round, device[:64], kind, detail)
        if (loudly or not device) and (count <= 100 or count % 100 == 0):
            who = f", {device[:64]!r}" if device else ""
            log.warning("Round %d%s: %s: %s", self._history.round + 1, who, kind, ascii(detail[:300])[1:-1])

    def _member(self, name: str) -> Member:
        if name not in self.members:
            largest_bytes = 8 * self._history.layout.k + MAX_PAYLOAD_BYTES
            self.members[name] = Member(name, Channel(partial(self._publish, name), largest_bytes))
        return self.members[name]

    def _poll(self, exchange: Exchange) -> None:
        for name in sorted(exchange.owing):
            self.members[name].channel.send(Poll(exchange.stamp))

    def _invite(self, members: Iterable[Member]) -> None:
        exchange, ways = self.exchange, {}
        assert exchange
        for member in members:
            if (held := member.account.round) not in ways:
                ways[held] = self._history.catch_up(held)
            base, entries, snapshot = ways[held]
            digest = self._history.digest
            member.channel.send(
                Invitation(exchange.stamp, digest, base, entries, exchange.training, snapshot, member.receipt)
            )
            member.receipt = ""

    def _excuse(self, member: Member, state: str) -> None:
        member.state = state
        member.channel.withdraw()
        if self.exchange:
            self.exchange.owing.discard(member.name)

    def _on_status(self, member: Member, status: Status) -> None:
        if status.boot != member.account.boot:
            member.account.rebooted(status.boot)
            member.answered = None
            store_account(self._store, member)
        if status.run != self.announcement.run:
            member.state = "fetching"
            return member.channel.send(self.announcement)
        member.state, member.reason, exchange = status.state, status.reason[:300], self.exchange
        if status.state == "declined":
            return self._excuse(member, "declined")
        if status.state == "fetching":
            return
        if status.round != member.account.round:
            member.account.round, member.account.digest = status.round, None
            if status.round < 0:
                self.note(member.name, "resynchronised", "its weights differed from the aggregator's")
        # The answer to an older poll may have crossed the invitation, and so says nothing about it.
        owes = exchange and member.name in exchange.owing and status.poll in (None, exchange.stamp)
        if owes and not member.channel.receiving:
            self._invite([member])

    def _on_answer(self, member: Member, answer: Answer) -> None:
        exchange, stamp = self.exchange, answer.stamp
        if stamp == member.answered:
            raise PeerError("duplicate", f"it has answered for round {stamp.round + 1} already")
        if not exchange or stamp != exchange.stamp or member.name not in exchange.owing:
            member.receipt = "stale"
            raise PeerError("stale", f"its answer for round {stamp.round + 1} is not awaited")
        self._excuse(member, "ready")
        member.answered, account = stamp, member.account
        account.round = stamp.round
        try:
            exchange.answers[member.name] = accept(answer, self._history.layout)
        except PeerError as error:
            exchange.refusals[member.name] = member.receipt = error.reason
            raise
        # A device answers only once its own digest has matched the invitation's.
        account.digest = (answer.digest[:8] if isinstance(answer, Proof) else self._history.digest).hex()
        if isinstance(answer, Update) and stamp.phase == TRAIN:
            account.rows, account.updates = answer.rows, account.updates + 1
        exchange.usage[member.name] = account.charge(answer.usage)
        store_account(self._store, member)

    def _on_fetch(self, member: Member, fetch: Fetch) -> None:
        run, round = self.announcement, fetch.name.rpartition("-")[2]
        path = self._history.bundle.path if fetch.name == bundle_name(run.bundle_sha256) else None
        if round.isdecimal() and len(round) < 16 and fetch.name == snapshot_name(run.run, int(round)):
            path = self._history.checkpoint_path(int(round))
        if path:
            with suppress(FileNotFoundError), path.open("rb") as file:
                return member.channel.send(serve_chunk(fetch, file))
        member.channel.send(serve_chunk(fetch, None))
