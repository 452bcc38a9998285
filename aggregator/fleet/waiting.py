"""What `serve` can tell about the devices that it is waiting for."""

import logging
from collections.abc import Collection, Mapping

from ...core.mqtt.address import up_topic
from ..brokers.logins import LOG, read_logins
from ..rounds.roster import Member
from .folder import Fleet

log = logging.getLogger(__name__)

_LOOK_S = 10.0
_MOST_NAMES = 5
_DOCTOR = "`sudo edgemapo doctor` on the device says why"


class WaitingNotes:
    """A note is logged once, when two looks in a row have found it. So a device that is just arriving gets none."""

    def __init__(self, fleet: Fleet | None, members: Mapping[str, Member], *, wanted: int, prefix: str) -> None:
        self._fleet, self._members, self._wanted, self._prefix = fleet, members, wanted, prefix
        self._look_at = 0.0
        self._found: list[str] = []
        self._told: list[str] = []

    def tick(self, now: float) -> None:
        if now < self._look_at:
            return
        self._look_at = now + _LOOK_S
        ready = sum(member.state == "ready" for member in self._members.values())
        if ready >= self._wanted:
            self._wanted = 1  # the run has begun, so speak again only if no device is ready
        earlier, self._found = self._found, self._notes() if ready < self._wanted else []
        lasting = [note for note in self._found if note in earlier]
        for note in lasting:
            if note not in self._told:
                log.info("%s", note)
        self._told = lasting

    def _notes(self) -> list[str]:
        heard = {name: member for name, member in self._members.items() if member.heard_at is not None}
        notes = []
        for state, meaning in {
            "fetching": "Still fetching the bundle: {}.",
            "declined": "Sitting out: {}. `edgemapo fleet status`, or the device's own log, says why.",
        }.items():
            if names := [name for name, member in heard.items() if member.state == state]:
                notes.append(meaning.format(_listed(names)))
        if self._fleet:
            return notes + self._unheard(self._fleet, set(self._fleet.names()) - heard.keys())
        if not heard:
            notes.append(
                "No device has been heard. If a client is running, its log says whether the broker lets it publish "
                f"to {up_topic(self._prefix, 'NAME')}."
            )
        return notes

    def _unheard(self, fleet: Fleet, names: set[str]) -> list[str]:
        if not fleet.names():
            return ["The fleet has no devices yet. Add one with `edgemapo flash`."]
        if fleet.facts.external:
            advice = f"Check that the broker has the fleet's `passwords` and `access` rules; {_DOCTOR}."
            return [f"Not heard from: {_listed(names)}. {advice}"] if names else []
        logins, notes = read_logins(fleet.folder), []
        if muted := names & logins.connected:
            notes.append(
                f"Logged in to the broker, but none of their messages arrive: {_listed(muted)}. They must be allowed "
                f"to publish to {up_topic(self._prefix, 'NAME')}; {_DOCTOR}."
            )
        if absent := names - logins.connected:
            notes.append(f"Not connected to the broker: {_listed(absent)}. If one is on, {_DOCTOR}.")
        if logins.refused:
            notes.append(f"The broker has refused a login; see {fleet.folder / LOG}. Flash a revoked device again.")
        return notes


def _listed(names: Collection[str]) -> str:
    shown, others = ", ".join(sorted(names)[:_MOST_NAMES]), len(names) - _MOST_NAMES
    return f"{shown} and {others:,} more" if others > 0 else shown
