"""What was last heard from each device, kept in the fleet's folder across runs."""

import dataclasses
import logging
import time
from collections import defaultdict
from contextlib import ExitStack
from typing import Any

from ..core.errors import UserError
from ..core.files import PathLike
from ..core.mqtt.address import check_name
from .fleet.folder import Fleet
from .rounds.roster import Member
from .store.sightings import Sighting, open_sightings

log = logging.getLogger(__name__)

_SAVE_S, _SAVE_CONTACT_S = 1.0, 60.0


def _sightings(fleet: Fleet) -> defaultdict[str, Sighting]:
    with open_sightings(fleet.folder) as sightings:
        return defaultdict(Sighting, sightings.by_device())


class StatusKeeper:
    """Saves a device's status when it changes, and its last contact once a minute."""

    def __init__(self, fleet: Fleet, members: dict[str, Member]) -> None:
        self._members, self._saved_at, self._saved = members, 0.0, _sightings(fleet)
        self._fleet = fleet
        self._said: dict[str, tuple[object, ...]] = {}
        self._heard_at: dict[str, float] = {}
        self._unsaved: dict[str, Sighting] = {}
        self._stack, self._failing = ExitStack(), False
        self._store = self._stack.enter_context(open_sightings(fleet.folder))
        self._go_offline()

    def tick(self, now: float, *, exactly: bool = False) -> None:
        if now - self._saved_at < _SAVE_S and not exactly:
            return
        self._saved_at = now
        for name, member in self._members.items():
            if member.heard_at is None:
                continue
            said = member.state, member.reason, member.findings, member.health
            if exactly or said != self._said.get(name) or member.heard_at - self._heard_at[name] > _SAVE_CONTACT_S:
                self._said[name], self._heard_at[name] = said, member.heard_at
                facts: dict[str, Any] = {"state": member.state, "reason": member.reason}
                facts["findings"] = list(member.findings)
                if health := member.health:
                    facts |= {"version": health.version, "board": health.board, "rows": health.rows}
                    facts |= {"last_crash": health.crash or None, "log": health.log}
                self._change(name, last_contact=time.time() - (now - member.heard_at), **facts)
        self._flush()

    def close(self) -> None:
        with self._stack:
            self.tick(time.monotonic(), exactly=True)
            self._go_offline()

    def _go_offline(self) -> None:
        for name, sighting in self._saved.items():
            if sighting.last_contact and sighting.state != "offline":
                self._change(name, state="offline")
        self._flush()

    def _change(self, name: str, **facts: Any) -> None:
        self._saved[name] = self._unsaved[name] = dataclasses.replace(self._saved[name], **facts)

    def _flush(self) -> None:
        """The rounds do not depend on it, so a failure is logged and tried again."""
        try:
            # A device that was revoked or forgotten meanwhile must not be written back.
            self._store.save({name: each for name, each in self._unsaved.items() if self._fleet.is_enrolled(name)})
            self._unsaved, self._failing = {}, False
        except UserError as error:
            if not self._failing:
                log.warning("The devices' status is not being saved. %s", error)
            self._failing = True


def status(folder: PathLike) -> dict[str, dict[str, Any]]:
    """Each device's state, last contact, version, board, rows of data, last crash, and findings about its data."""
    fleet = Fleet(folder)
    revoked, sightings, result = set(fleet.revoked()), _sightings(fleet), {}
    for name in sorted({*fleet.names(), *revoked}):
        facts = {key: value for key, value in vars(sightings[name]).items() if key not in ("log", "format")}
        result[name] = facts | ({"state": "revoked"} if name in revoked else {})
    return result


def logs(folder: PathLike, name: str) -> str:
    """The device's recent warnings and crashes, and what stands now. The full text is only in its own log."""
    fleet = Fleet(folder)
    sighting = _sightings(fleet)[check_name(name)]
    if name in fleet.revoked():
        return f"{name} is revoked, so what it reported has been erased."
    if sighting.last_contact is None:
        raise UserError(
            f"No device {name} has reached this fleet. Check the name in `edgemapo fleet status`, "
            "then run `sudo edgemapo doctor` on the device."
        )
    standing = [f"At its last contact: {finding}" for finding in sighting.findings]
    return "\n".join(filter(None, [*standing, sighting.log])) or sighting.reason or "It has reported nothing."
