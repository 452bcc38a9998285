"""`edgemapo flash phone`: an invitation as a QR code, and the steps to trust the fleet."""

import dataclasses
import json as json_text
import time
from urllib.parse import urlsplit

import segno

from ..aggregator.phones.invitations import EXPIRES_S, PhoneInvitation, invite
from ..core.files import PathLike
from ..core.mqtt.address import is_loopback


def print_qr(text: str) -> None:
    segno.make_qr(text, error="L").terminal(compact=True)


def print_invitation(invitation: PhoneInvitation, text: str | None = None) -> None:
    """Show `text`, by default the invitation's URL, as a code and in words."""
    print_qr(text or invitation.url)
    print(f"\n{text or invitation.url}\n")
    until = time.strftime("%a %H:%M", time.localtime(invitation.expires_at))
    print(f"This lets one phone join as {invitation.name}, until {until}, while `edgemapo serve --fleet` runs.")
    if is_loopback(urlsplit(invitation.origin).hostname or ""):
        print("Only this machine can open that address. For a real phone, give `fleet init` this machine's --host.")


def trust_steps(origin: str, fingerprint: str | None) -> str:
    if fingerprint is None:
        return "The fleet uses your own certificate, so a phone that trusts its issuer needs no further step."
    return f"""Each phone must first trust the fleet's authority, which can vouch only for the fleet's hosts:
  1. Open {origin}/authority.crt (on an iPhone, in Safari), and pass the warning this once.
  2. Android: Settings > Security > Encryption & credentials > Install a certificate > CA certificate.
     iPhone: Settings > Profile Downloaded > Install. Then turn it on in
     Settings > General > About > Certificate Trust Settings.
  3. Check the SHA-256 fingerprint in the certificate's details, and remove it unless it is
     {fingerprint[:47]}
     {fingerprint[48:]}
  4. Scan the invitation. The page should open with no warning."""


def flash_phone(
    *, fleet: PathLike, name: str, host: str | None = None, expires_min: float | None = None, json: bool = False
) -> PhoneInvitation:
    invitation = invite(fleet, name, host=host, expires_s=EXPIRES_S if expires_min is None else 60 * expires_min)
    if json:
        print(json_text.dumps(dataclasses.asdict(invitation), indent=2))
    else:
        print_invitation(invitation)
        print(trust_steps(invitation.origin, invitation.fingerprint))
    return invitation
