"""What was last heard from each device, kept in the fleet's folder across runs."""

import dataclasses
import json
import time
from dataclasses import dataclass
from typing import Any

from ..core.address import check_name
from ..core.errors import UserError
from ..core.files import PathLike, read_record, write_file
from .fleet import Fleet
from .roster import Member

FORMAT = 1
_SAVE_S, _SAVE_CONTACT_S = 1.0, 60.0


@dataclass(frozen=True)
class Sighting:
    """Times are the aggregator's, in Unix seconds."""

    last_contact: float | None = None
    state: str = "never seen"
    reason: str = ""
    version: str | None = None
    board: str | None = None
    rows: int | None = None
    last_crash: str | None = None
    log: str = ""
    format: int = FORMAT


def _sighting(fleet: Fleet, name: str) -> Sighting:
    path = fleet.folder / "status" / f"{name}.json"
    return read_record(Sighting, path, "Delete it; the device will report again.") if path.exists() else Sighting()


class StatusKeeper:
    """Saves a device's status when it changes, and its last contact once a minute."""

    def __init__(self, fleet: Fleet, members: dict[str, Member]) -> None:
        self._fleet, self._members, self._saved_at = fleet, members, 0.0
        (fleet.folder / "status").mkdir(exist_ok=True)
        self._saved = {name: _sighting(fleet, name) for name in fleet.names()}
        self._go_offline()

    def tick(self, now: float, *, exactly: bool = False) -> None:
        if now - self._saved_at < _SAVE_S and not exactly:
            return
        self._saved_at = now
        for name, member in self._members.items():
            if member.heard_at is None:
                continue
            old = self._saved.get(name, Sighting())
            new = dataclasses.replace(old, state=member.state, reason=member.reason)
            if health := member.health:
                new = dataclasses.replace(
                    new, version=health.version, board=health.board, last_crash=health.crash or None, log=health.log
                )
                new = dataclasses.replace(new, rows=health.rows)
            contact = time.time() - (now - member.heard_at)
            if exactly or new != old or contact - (old.last_contact or 0) > _SAVE_CONTACT_S:
                self._save(name, dataclasses.replace(new, last_contact=contact))

    def close(self) -> None:
        self.tick(time.monotonic(), exactly=True)
        self._go_offline()

    def _go_offline(self) -> None:
        for name, sighting in self._saved.items():
            if sighting.last_contact and sighting.state != "offline":
                self._save(name, dataclasses.replace(sighting, state="offline"))

    def _save(self, name: str, sighting: Sighting) -> None:
        self._saved[name] = sighting
        write_file(self._fleet.folder / "status" / f"{name}.json", json.dumps(vars(sighting)))


def status(folder: PathLike) -> dict[str, dict[str, Any]]:
    """Each device's state, last contact, version, board, rows of data and last crash."""
    fleet = Fleet(folder)
    revoked, result = fleet.revoked(), {}
    for name in sorted(fleet.names() + revoked):
        facts = {key: value for key, value in vars(_sighting(fleet, name)).items() if key not in ("log", "format")}
        result[name] = facts | ({"state": "revoked"} if name in revoked else {})
    return result


def logs(folder: PathLike, name: str) -> str:
    """The end of the device's own log, as it last sent it."""
    sighting = _sighting(Fleet(folder), check_name(name))
    if sighting.last_contact is None:
        raise UserError(
            f"No device {name} has reached this fleet. Check the name in `edgemapo fleet status`, "
            "then run `sudo edgemapo doctor` on the device."
        )
    return sighting.log
