"""An invitation as a QR code, and the steps that a phone's owner takes."""

import dataclasses
import json
import time
from pathlib import Path
from urllib.parse import urlsplit

import segno

from ...aggregator.phones.invitations import PhoneInvitation
from ...core.mqtt.address import is_loopback
from ...flashing.flash_termux import TermuxInstall


def show_invitation(invitation: PhoneInvitation, as_json: bool) -> None:
    if as_json:
        return print(json.dumps(dataclasses.asdict(invitation), indent=2))
    _show_code(invitation.url, invitation)
    print(trust_steps(invitation.origin, invitation.fingerprint))


def show_termux_install(install: TermuxInstall, folder: Path | None) -> None:
    if install.invitation is None:
        return print(f"Copy {folder} to the phone, and run this beside it in Termux: {install.command}")
    _show_code(install.command, install.invitation)
    print(
        "Scan the code, copy its text, and paste it into Termux. The phone needs the Termux:API and Termux:Boot apps."
    )


def _show_code(text: str, invitation: PhoneInvitation) -> None:
    """Show `text` as a QR code and in words, and say how long the invitation in it lasts."""
    segno.make_qr(text, error="L").terminal(compact=True)
    print(f"\n{text}\n")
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
