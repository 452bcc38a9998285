"""Says why a device cannot join, and what to do about it."""

import platform
import socket
import ssl
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..core.errors import UserError
from ..core.files import PathLike
from ..core.mqtt.address import Address
from ..core.mqtt.credential import Credential
from ..core.mqtt.lookup import candidates
from .service import account

INSTALLED_KIT = "/etc/edgemapo"
_INSTALLED_STATE = "/var/lib/edgemapo"
_WAIT_S = 5.0
_ASKS = 3
_NEEDED_BYTES = 100 << 20
_RELEASED = 1_798_761_600  # 2027-01-01: no right clock is earlier


class Finding(NamedTuple):
    """`passed` is None for what is worth knowing but stops nothing."""

    check: str
    passed: bool | None
    text: str


def doctor(
    kit: PathLike = INSTALLED_KIT, *, data: PathLike | None = None, state: PathLike | None = None
) -> list[Finding]:
    """Check this machine, the way to its fleet, and its data. A running client is off the broker for a moment.

    For root, the installed kit is checked with the rights of the service's user, in all threads until this returns.
    """
    if Path(kit).resolve() != Path(INSTALLED_KIT).resolve() or not account.can_become_service_user():
        return _findings(kit, data=data, state=state, as_service=False)
    with account.as_service_user():
        return _findings(kit, data=data, state=state, as_service=True)


def _findings(kit: PathLike, *, data: PathLike | None, state: PathLike | None, as_service: bool) -> list[Finding]:
    findings = [_finding("architecture", _architecture)]
    if not findings[0].passed:
        return findings
    from .service.kit import read_kit

    findings += [_clock(), _memory()]
    try:
        credential, options = read_kit(kit)
    except UserError as error:
        return [*findings, Finding("kit", False, str(error))]
    findings += _log(state or (_INSTALLED_STATE if Path(kit) == Path(INSTALLED_KIT) else None), credential.name)
    findings.append(_finding("engine", lambda: _engine(options.engine)))
    energy = energy_finding(options.meter, options.shunt_ohms)
    rows = _finding("data", lambda: _data(data or options.data, as_service=as_service))
    return [*findings, rows, energy, *_network(credential)]


def _finding(check: str, attempt: Callable[[], str]) -> Finding:
    try:
        return Finding(check, True, attempt())
    except (UserError, OSError) as error:
        return Finding(check, False, str(error))


def _architecture() -> str:
    if sys.maxsize < 2**32:  # a 32-bit system can run on a 64-bit kernel, so uname would mislead
        raise UserError("This is a 32-bit system, for which there is no ONNX Runtime. Install the 64-bit OS.")
    return f"{platform.machine()}, Python {platform.python_version()}"


def _log(state: PathLike | None, name: str) -> list[Finding]:
    """The full text of what the aggregator hears only as notices."""
    from .service.health import default_state_folder, latest_trouble

    entries = latest_trouble(Path(state or default_state_folder(name))).splitlines()
    return [Finding("log", None, entry) for entry in entries]


def _engine(engine: str) -> str:
    from .engine.loading import load_engine

    load_engine(engine)
    return f"{engine} loads"


def _clock() -> Finding:
    now = time.strftime("%Y-%m-%d %H:%M %Z")
    if time.time() >= _RELEASED:
        return Finding("clock", True, now)
    advice = "A fleet's own broker does not mind, but logs will mislead. Run `sudo timedatectl set-ntp true`."
    return Finding("clock", None, f"{now} is in the past. {advice}")


def _memory() -> Finding:
    from .meters.memory import available_bytes

    if (free := available_bytes()) is None:
        return Finding("memory", None, "This system does not say how much is free.")
    if free < _NEEDED_BYTES:
        return Finding("memory", False, f"Only {free >> 20} MiB is free. Stop other programs, or use the Lite OS.")
    return Finding("memory", True, f"{free >> 20} MiB free")


def energy_finding(choice: str, shunt_ohms: float, root: Path = Path("/")) -> Finding:
    """A device trains without a meter, so only a setting that it would refuse is a failure."""
    from .meters.energy import find_gauge
    from .meters.gauges.gauge import Machine

    try:
        gauge, faults = find_gauge(choice, Machine(root, shunt_ohms))
    except UserError as error:
        return Finding("energy", False, str(error))
    if choice == "none":
        return Finding("energy", None, "The meter is set to none. Set it to auto to measure energy.")
    if not gauge:
        fix = "Fit an INA219 or INA226, or use a smart plug with `edgemapo fleet plug`."
        return Finding("energy", None, " ".join(faults) or f"No meter was found, so energy is unknown. {fix}")
    source = gauge.source
    verb = "estimates" if source.estimated else "measures"
    summary = f"`{source.name}` {verb} {source.covers}, over spans of {gauge.resolution_s:g} s or more."
    notes = [*filter(None, [gauge.caveat]), *faults]
    return Finding("energy", None if notes else True, " ".join([summary, *notes]))


def _data(path: PathLike, *, as_service: bool) -> str:
    from .data.source import summary

    if as_service:
        account.check_reach(Path(path))
    return summary(path)


def _network(credential: Credential) -> Iterator[Finding]:
    """Each check needs the one before, so they stop at the first that fails."""
    address, found = credential.address, {}

    def lookup() -> str:
        for host in address.hosts:
            with suppress(OSError):
                for candidate in candidates(host):
                    found[candidate] = socket.getaddrinfo(candidate, address.port)[0][4][0]
        if not found:
            raise UserError(
                f"None of {', '.join(address.hosts)} resolves. Check the Wi-Fi, and that `edgemapo serve` is running."
            )
        return ", ".join(dict.fromkeys(map(str, found.values())))

    steps = {
        "name lookup": lookup,
        "TLS": lambda: _tls(address, list(found)),
        "credential": lambda: _credential(credential),
        "topic rights": lambda: _topic_rights(credential),
    }
    for check, attempt in steps.items():
        yield (finding := _finding(check, attempt))
        if not finding.passed:
            return


def _tls(address: Address, hosts: list[str]) -> str:
    from ..core.mqtt.link import tls_context

    faults = []
    for host in hosts:
        try:
            with (
                socket.create_connection((host, address.port), _WAIT_S) as plain,
                tls_context(address).wrap_socket(plain, server_hostname=host) as secure,
            ):
                return f"{host}:{address.port} is this fleet's broker ({secure.version()})"
        except ssl.SSLCertVerificationError as error:
            fix = "Serve the fleet folder that this device was flashed from, or flash it again."
            faults.append(f"{host}:{address.port} is not this fleet's broker ({error.verify_message}). {fix}")
        except OSError as error:
            fix = "Start `edgemapo serve --fleet`, and open that port in the firewall."
            faults.append(f"No TLS at {host}:{address.port} ({error.strerror or error}). {fix}")
    raise UserError(" ".join(faults))


def _credential(credential: Credential) -> str:
    from .client import device_link

    link = device_link(credential.address, credential.name, _WAIT_S)
    try:
        with link:
            return f"accepted as {credential.name}"
    except UserError:
        raise UserError(f"Not let in: {link.failure}. If the device was revoked, flash it again.") from None


def _topic_rights(credential: Credential) -> str:
    """A broker denies in silence, so only an answer from the aggregator proves both directions."""
    from ..core.mqtt.rights import may_publish
    from .client import device_link
    from .service.echo import Ping

    ping, deadline = Ping(credential.prefix, credential.name), time.monotonic() + _WAIT_S
    with device_link(credential.address, credential.name, _WAIT_S) as link:
        while time.monotonic() < deadline:
            link.publish(ping.request.topic, ping.request.payload)
            if link.receive(0.5) == ping.reply:
                return "the aggregator answers"
    # A running client takes the connection back when it can, which leaves a try with no verdict.
    verdicts = (may_publish(credential.address, link.host, ping.request) for _ in range(_ASKS))
    raise UserError(ping.explain_silence(next((verdict for verdict in verdicts if verdict is not None), None)))
