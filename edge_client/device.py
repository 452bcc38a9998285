"""The device's side of the protocol. It has no socket and no clock: a driver feeds it payloads and the time.

The rules:
- It reports its status when it connects, when it is polled, when it has said nothing for a while, and when it
  needs something. It asks for nothing else but chunks.
- An announcement of another run makes it fetch that run's bundle, unless it has it.
- An invitation older than the newest is dropped. A connection or an announcement makes it forget the newest,
  since the run may have been restored from an older copy.
- An invitation with the stamp and digest of the last gets the same answer again.
- It works only on weights whose digest is the invitation's. Otherwise it asks for a snapshot.
- If it cannot work, it declines with a notice, and looks again every few seconds.
- It reports its status when it finds something amiss in its data. It never sends an error's text: see `core.notices`.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from ..core import notices
from ..core.errors import DeclinedError, PeerError
from ..core.method import codec
from ..core.notices.catalogue import megabytes
from ..core.protocol.messages import (
    MAX_PAYLOAD_BYTES,
    Announcement,
    Answer,
    Chunk,
    Health,
    Invitation,
    Message,
    Notice,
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
from ..core.protocol.transfer import Channel, Download
from .data.table import Dataset
from .findings import Findings
from .service.interface import LostBundleError, Model, Workspace
from .trainer import Trainer

log = logging.getLogger(__name__)

_MOST_SCORED_ROWS = 50_000  # enough for an accuracy within half a point, and few enough to score before a deadline
HEARTBEAT_S = 60.0
_UNANSWERED_S = 5.0
_REVIEW_S = 5.0
_MOST_REFUSALS_LOGGED = 50  # in one run


class _Joined(NamedTuple):
    model: Model
    trainer: Trainer


class _File(NamedTuple):
    name: str
    size_bytes: int


class Device:
    def __init__(
        self,
        name: str,
        boot: int,
        workspace: Workspace,
        publish: Callable[[bytes], None],
        say: Callable[[str], None] = log.info,
    ) -> None:
        """`boot` tells this process from others of the same name, before and after. `say` hears of progress."""
        self._say = say
        self.name, self._boot, self._workspace = name, boot, workspace
        self._channel = Channel(publish)
        self._run: Announcement | None = None
        self._joined: _Joined | None = None
        self._download: Download | None = None
        self._unstored: _File | None = None  # a download that the card refused
        self._invitation: Invitation | None = None
        self._newest: Stamp | None = None
        self._refusals: set[str] = set()
        self._answer: Answer | None = None
        self._obstacle: Notice | None = None
        self._review_at = 0.0
        self._findings, self._reported_findings = Findings(), ()
        self._health: Health | None = None
        self._heard = False
        self._quiet_since: float | None = None

    @property
    def finished(self) -> bool:
        return isinstance(self._answer, Proof)

    def connected(self, now: float) -> None:
        self._heard = False
        self._greet(now, self._download)

    def _greet(self, now: float, interrupted: Download | None) -> None:
        """The aggregator may be a new one, and whatever was under way may be lost."""
        self._health = self._newest = None
        if self._run:
            self._report_health()
        self._report()
        self._channel.restart(now)
        if interrupted:
            interrupted.restart(now)

    def tick(self, now: float) -> None:
        self._channel.tick(now)
        if self._download:
            self._download.tick(now)
        if self._run and now >= self._review_at:
            self._review_at = now + (_REVIEW_S if self._obstacle else HEARTBEAT_S)
            if before := self._obstacle:
                self._prepare(now)
                self._wait()
                if not self._obstacle or notices.subject(self._obstacle) != notices.subject(before):
                    self._report()
            self._report_health()
        if self._quiet_since is None:
            self._quiet_since = now
        elif now - self._quiet_since >= (HEARTBEAT_S if self._heard else _UNANSWERED_S):
            self._report()

    def receive(self, payload: bytes, now: float) -> None:
        try:
            was_receiving, message = self._channel.receiving, self._channel.receive(payload, now)
            self._heard = True
            match message:
                case Announcement():
                    self._on_announcement(message, now)
                case Invitation():
                    self._on_invitation(message, now)
                case Poll(stamp):
                    self._report(stamp)
                case Chunk():
                    self._on_chunk(message, now)
                case None if was_receiving and not self._channel.receiving:  # it was withdrawn
                    self._report()
        except DeclinedError as error:
            self._decline(error, now)
            self._report()
        except PeerError as error:
            self._heard |= error.reason == "version"  # reporting more often would not help
            kind = "other protocol" if error.reason == "version" else "message refused"
            self._log_refusal(kind, f"Refused a message from the aggregator: {error}.")
        if self._findings.notices != self._reported_findings:
            # Under the stamp of what was just answered, this cannot be taken for a request to be invited again.
            self._report(self._answer.stamp if self._answer else None)
        self._wait()

    def _wait(self) -> None:
        """Tell the meter that the work is over. Waiting for the bundle's chunks is part of setting up."""
        self._workspace.switch("setup" if self._download and not self._joined else "transfer")

    def _log_refusal(self, kind: str, text: str) -> None:
        """Once only: its cause tends to last, and each line is a write to the card."""
        if text not in self._refusals and len(self._refusals) < _MOST_REFUSALS_LOGGED:
            self._refusals.add(text)
            notices.warn(log, notices.notice(kind), "%s", text)

    def _send(self, message: Message) -> None:
        self._quiet_since = None
        self._channel.send(message)

    def _report(self, poll: Stamp | None = None) -> None:
        if self._obstacle:
            state = "declined"
        elif self._download or self._channel.receiving or not self._joined:
            state = "fetching"
        else:
            state = "ready"
        run = self._run.run if self._run else 0
        round = self._joined.model.round if self._joined else -1
        self._reported_findings = findings = self._findings.notices
        self._send(Status(self._boot, run, state, round, poll=poll, obstacle=self._obstacle, findings=findings))

    def _report_health(self) -> None:
        if (health := self._workspace.health()) and health != self._health:
            self._health = health
            self._send(health)

    def _decline(self, error: DeclinedError, now: float) -> None:
        obstacle = notices.checked(notices.notice_of(error))
        if not self._obstacle or notices.subject(obstacle) != notices.subject(self._obstacle):
            notices.warn(log, obstacle, "Sitting out: %s", error)
        self._obstacle, self._review_at = obstacle, now + _REVIEW_S
        if isinstance(error, LostBundleError):
            self._joined = None

    def _prepare(self, now: float) -> None:
        """Get as close to ready as can be, and note what is in the way."""
        assert self._run
        try:
            if self._joined:
                if unstored := self._unstored:  # only see that it would fit: the next invitation may name another
                    with self._storing(unstored.name, unstored.size_bytes):
                        self._workspace.begin_download(unstored.name).close()
                self._dataset(self._joined.trainer)
            elif not self._download:
                self._join(self._run, now)
            self._obstacle = None
        except DeclinedError as error:
            self._decline(error, now)

    def _dataset(self, trainer: Trainer) -> Dataset:
        with self._findings.reading():
            data = self._workspace.dataset(trainer.bundle.manifest.rows)
            self._findings.now_using(data)
            _ = data.screened  # now, so that what it finds is told on joining, even if the device is never sampled
        return data

    def _on_announcement(self, run: Announcement, now: float) -> None:
        if run != self._run:
            self._drop_download()
            self._run, self._joined, self._invitation, self._answer = run, None, None, None
            self._refusals.clear()
        fetching = self._download
        self._prepare(now)
        self._greet(now, fetching)

    def _join(self, run: Announcement, now: float) -> None:
        self._workspace.switch("setup")
        joined = self._workspace.join(run)
        self._joined, self._unstored = _Joined(*joined) if joined else None, None
        if self._joined:
            self._channel.largest_bytes = 4 * self._joined.trainer.layout.k + 4 * MAX_PAYLOAD_BYTES
            self._dataset(self._joined.trainer)
            self._say(f"Joined the run of {self._joined.trainer.bundle.manifest.name!r}.")
        else:
            self._fetch(bundle_name(run.bundle_sha256), run.bundle_bytes, now)

    def _fetch(self, name: str, size: int, now: float) -> None:
        if self._download and self._download.name == name:
            return
        self._drop_download()
        with self._storing(name, size):
            self._download = Download(name, size, self._workspace.begin_download(name), self._send, now)
        self._settle_download(now)

    @contextmanager
    def _storing(self, name: str, size: int) -> Iterator[None]:
        """A download that the card refuses is given up for now. What has arrived is kept."""
        self._unstored = _File(name=name, size_bytes=size)
        try:
            yield
        except OSError as error:
            self._drop_download()
            what = "the weights" if self._joined else "the bundle"
            raise DeclinedError(
                f"Cannot store {what}, {megabytes(size)}: {error.strerror}. Free that much, or check the card.",
                notice=notices.notice("cannot store download", error, size_bytes=size),
            ) from None
        self._unstored = None

    def _drop_download(self) -> None:
        if self._download:
            with suppress(OSError):  # what it could not write is fetched again
                self._download.sink.close()
            self._download = None

    def _on_chunk(self, chunk: Chunk, now: float) -> None:
        if download := self._download:
            with self._storing(download.name, download.size):
                download.receive(chunk, now)
                download.sink.flush()
            self._settle_download(now)

    def _settle_download(self, now: float) -> None:
        download = self._download
        assert download and self._run
        if not (download.complete or download.gone):
            return
        self._drop_download()
        if download.complete:
            with self._storing(download.name, download.size):
                self._workspace.end_download(download.name)
            if self._joined and self._invitation:
                self._workspace.switch("catch_up", download.size)
                self._joined.model.restore(self._invitation.base)
                return self._catch_up(self._invitation)
            self._prepare(now)
            self._report_health()
        self._report()

    def _on_invitation(self, invitation: Invitation, now: float) -> None:
        stamp = invitation.stamp
        if not self._run or stamp.run != self._run.run or not self._joined:
            return self._report()
        if self._newest and stamp < self._newest:
            return
        self._newest, last = stamp, self._invitation
        if self._answer and last and (last.stamp, last.digest) == (stamp, invitation.digest):
            return self._send(self._answer)
        if invitation.receipt:
            self._log_refusal("answer refused", f"The aggregator refused our last answer: {invitation.receipt[:50]!r}.")
        self._invitation, self._answer = invitation, None
        self._channel.withdraw()
        model, trainer = self._joined
        if invitation.snapshot and not invitation.base <= model.round <= stamp.round:
            size = 4 * trainer.bundle.manifest.weight_count
            return self._fetch(snapshot_name(stamp.run, invitation.base), size, now)
        self._drop_download()
        self._catch_up(invitation)

    def _catch_up(self, invitation: Invitation) -> None:
        assert self._joined
        model, target = self._joined.model, invitation.stamp.round
        if not invitation.base <= model.round <= target:
            return self._report()
        if lacking := invitation.entries[model.round - invitation.base :]:
            self._workspace.switch("catch_up", sum(len(entry.b) for entry in lacking))
            model.apply(lacking)
        if model.round < target:
            if lacking:  # otherwise this page came twice, and the next has been asked for
                self._report()
        elif model.digest() != invitation.digest:
            text = "Our weights differ from the aggregator's at round %d. Fetching a snapshot."
            notices.warn(log, notices.notice("weights differ", round=target), text, target)
            model.invalidate()
            self._report()
        else:
            with self._findings.reading():
                self._answer = self._work(invitation)
            self._joined.trainer.rest()
            self._send(self._answer)

    def _work(self, invitation: Invitation) -> Answer:
        assert self._joined and self._run
        (model, trainer), stamp, training = self._joined, invitation.stamp, invitation.training
        if stamp.phase == Phase.FINISH:
            self._say(f"The run ended at round {stamp.round} with digest {model.digest().hex()}.")
            return Proof(stamp, self._workspace.usage(), digest=model.digest())
        self._workspace.switch("work")
        if stamp.phase == Phase.PROFILE:
            measured = self._workspace.profile(trainer.bundle)
            return Profile(stamp, self._workspace.usage(), json=measured)
        data = self._dataset(trainer)
        if stamp.phase == Phase.EVALUATE:
            scored = trainer.score(replace(data, test=data.test[:: 1 + len(data.test) // _MOST_SCORED_ROWS]))
            return Score(stamp, self._workspace.usage(), rows=scored.rows, loss=scored.loss, tallies=scored.tallies)
        if stamp.phase not in (Phase.PROBE, Phase.TRAIN) or not training or training.steps < 1:
            raise PeerError("malformed", "the invitation asks for nothing that we know")
        if training.head_sums:
            if not trainer.bundle.manifest.head:
                raise PeerError("malformed", "the invitation asks for sums, and the model has no head to solve")
            sums, loss = trainer.sum_for_head(data)
            loss_before, vectors = loss, {"sums": sums.astype("<f4").tobytes()}
        else:
            b, loss, loss_before = trainer.train(data, training, seed=self._run.seed, round=stamp.round, name=self.name)
            vectors = {"b": codec.encode(b, trainer.layout, training.coding, self._run.seed, stamp.round, self.name)}
        return Update(
            stamp,
            self._workspace.usage(),
            rows=len(data.train),
            loss=loss,
            loss_before=loss_before,
            steps=training.steps,
            vectors=vectors,
        )
