"""Single-use, expiring invitations. The fleet keeps only a hash of each token."""

import base64
import dataclasses
import hashlib
import json
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ...core.errors import UserError
from ...core.files import PathLike, read_record, write_file
from ..fleet.folder import PRIVATE, Fleet
from .site import open_site

FORMAT = 1
EXPIRES_S = 900
MAX_EXPIRES_S = 7 * 86400
MAX_DOWNLOAD_BYTES = 200_000_000
_ASK_AGAIN = "Ask the fleet's owner for a new code from `edgemapo flash`."


@dataclass(frozen=True)
class PhoneInvitation:
    """`fingerprint` is the SHA-256 of the authority to trust, or None with a user's own certificate."""

    url: str = field(repr=False)
    token: str = field(repr=False)
    name: str
    origin: str
    expires_at: float
    public_key_pin: str
    fingerprint: str | None


@dataclass(frozen=True)
class _Record:
    name: str
    expires_at: float
    payload_base64: str | None
    format: int = FORMAT


def _hashed(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _paths(fleet: Fleet, token_sha256: str = "?" * 64) -> list[Path]:
    return list(fleet.phones_folder.glob(f"invitations/[!.]*.{token_sha256}"))


def invite(
    fleet: Fleet | PathLike,
    name: str,
    *,
    host: str | None = None,
    expires_s: float = EXPIRES_S,
    payload: bytes | None = None,
) -> PhoneInvitation:
    """Let one browser join as `name` or, with `payload`, let those bytes be downloaded once."""
    fleet = fleet if isinstance(fleet, Fleet) else Fleet(fleet)
    fleet.credential(name)  # refuses a bad name now, rather than on the phone
    if not 0 < expires_s <= MAX_EXPIRES_S:
        raise UserError(
            f"An invitation lasts up to a week. Give --expires-min above 0 and up to {MAX_EXPIRES_S // 60}."
        )
    if payload and len(payload) > MAX_DOWNLOAD_BYTES:
        raise UserError(
            f"A download holds up to {MAX_DOWNLOAD_BYTES // 10**6} MB. Copy the data to the phone yourself."
        )
    site = open_site(fleet, host)
    if host and not site.covers(host):
        raise UserError(
            f"The phones' certificate is for {', '.join(site.hosts)}, not {host}. "
            "Use one of those, or change them with `edgemapo fleet phones --host`."
        )
    forget_expired(fleet)
    token, origin = secrets.token_urlsafe(24), site.origin(host or site.hosts[0])
    record = _Record(name, time.time() + expires_s, None if payload is None else base64.b64encode(payload).decode())
    path = fleet.invitation_path(name, _hashed(token))
    path.parent.mkdir(mode=0o700, exist_ok=True)
    write_file(path, json.dumps(dataclasses.asdict(record)), PRIVATE)
    url = f"{origin}/#{token}" if payload is None else f"{origin}/kit/{token}"
    return PhoneInvitation(url, token, name, origin, record.expires_at, site.public_key_pin, site.fingerprint)


def redeem(fleet: Fleet, token: str, *, download: bool) -> tuple[str, bytes]:
    """Use an invitation up, for its device's name and its payload. Of two callers, only one can unlink it."""
    try:
        (path,) = _paths(fleet, _hashed(token))
        record = read_record(_Record, path, _ASK_AGAIN)
        if download == (record.payload_base64 is None):
            raise ValueError("it is of the other kind")
        path.unlink()
    except ValueError, FileNotFoundError, UserError:
        raise UserError(f"This invitation has been used, has expired or is unknown. {_ASK_AGAIN}") from None
    if time.time() > record.expires_at:
        raise UserError(f"This invitation has expired. {_ASK_AGAIN}")
    return record.name, base64.b64decode(record.payload_base64 or "")


def forget_expired(fleet: Fleet) -> None:
    for path in _paths(fleet):
        with suppress(UserError):  # redeemed meanwhile
            if time.time() > read_record(_Record, path, _ASK_AGAIN).expires_at:
                path.unlink(missing_ok=True)
