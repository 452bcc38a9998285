"""Where phones find a fleet, and the certificate that they see there."""

import base64
import dataclasses
import datetime
import fcntl
import hashlib
import ipaddress
import json
import secrets
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from ...core.errors import UserError
from ...core.files import PathLike, read_record, write_file
from ..fleet.certificates import Signed, phone_authority, phone_server
from ..fleet.folder import PRIVATE, Fleet, check_host, check_port

FORMAT = 1
_SETTINGS, _AUTHORITY, _SERVER = "site.json", "authority.pem", "server.pem"  # each .pem holds its key too
_RENEW_BEFORE = datetime.timedelta(days=30)


@dataclass(frozen=True)
class SiteSettings:
    """A user's `certificate` and `key` stay where they are, so that their renewals are seen."""

    port: int
    hosts: tuple[str, ...]
    certificate: str | None = None
    key: str | None = None
    format: int = FORMAT


@dataclass(frozen=True)
class Site:
    """`authority` is DER, or None with a user's own certificate."""

    port: int
    hosts: tuple[str, ...]
    certificate: x509.Certificate
    files: tuple[Path, Path]
    authority: bytes | None

    def origin(self, host: str) -> str:
        return f"https://[{host}]:{self.port}" if ":" in host else f"https://{host}:{self.port}"

    @property
    def fingerprint(self) -> str | None:
        return hashlib.sha256(self.authority).digest().hex(" ").upper() if self.authority else None

    @property
    def public_key_pin(self) -> str:
        """As curl's --pinnedpubkey takes it."""
        key = self.certificate.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        return f"sha256//{base64.b64encode(hashlib.sha256(key).digest()).decode()}"

    def covers(self, host: str) -> bool:
        names = _names(self.certificate)
        return _plain(host) in names or f"*.{_plain(host).partition('.')[2]}" in names

    def tls_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(*self.files, password="")
        except OSError as error:
            fix = "Give that certificate's own key, as PEM with no passphrase."
            raise UserError(
                f"Cannot use the key {self.files[1]} for {self.files[0]}: {error.strerror}. {fix}"
            ) from None
        return context


def _plain(host: str) -> str:
    try:
        return str(ipaddress.ip_address(host))
    except ValueError:
        return host.lower()


def _names(certificate: x509.Certificate) -> list[str]:
    lists = [each.value for each in certificate.extensions if isinstance(each.value, x509.SubjectAlternativeName)]
    return [
        _plain(str(name.value)) for names in lists for name in names if isinstance(name, x509.DNSName | x509.IPAddress)
    ]


def _read_own(path: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", "it holds no certificate")
        raise UserError(f"Cannot read {path}: {cause}. Give `fleet phones` a --certificate in PEM form.") from None


def _read_signed(path: Path) -> Signed | None:
    try:
        return Signed.from_pem(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:
        raise UserError(f"{path} is damaged. Restore it from a copy, or delete it to have a new one made.") from None


def _write_signed(path: Path, signed: Signed) -> Signed:
    write_file(path, signed.certificate_pem + signed.key_pem, PRIVATE)
    return signed


def _site(folder: Path, settings: SiteSettings) -> Site:
    """Make or renew what is due. A renewal keeps the server's key, so a pin stays good."""
    if settings.certificate and settings.key:
        files = Path(settings.certificate), Path(settings.key)
        return Site(settings.port, settings.hosts, _read_own(files[0]), files, None)
    path, hosts = folder / _SERVER, settings.hosts
    authority, server = _read_signed(folder / _AUTHORITY), _read_signed(path)
    if not authority or (server and set(_names(server.certificate)) != set(hosts)):
        authority = _write_signed(
            folder / _AUTHORITY, phone_authority(f"edgemapo phones {secrets.token_hex(4)}", hosts)
        )
    now = datetime.datetime.now(datetime.UTC)
    if not (
        server
        and server.certificate.issuer == authority.certificate.subject
        and server.certificate.not_valid_before_utc < now < server.certificate.not_valid_after_utc - _RENEW_BEFORE
    ):
        server = _write_signed(path, phone_server(hosts, authority, server.key if server else None))
    return Site(
        settings.port, hosts, server.certificate, (path, path), authority.certificate.public_bytes(Encoding.DER)
    )


@contextmanager
def _locked(fleet: Fleet) -> Iterator[None]:
    with (fleet.folder / ".phones.lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _settings(fleet: Fleet, first_hosts: Sequence[str] = ()) -> SiteSettings:
    if (path := fleet.phones_folder / _SETTINGS).exists():
        return read_record(SiteSettings, path, "Delete it, and run `edgemapo fleet phones` again.")
    broker = fleet.facts.aggregator
    if fleet.facts.external and not first_hosts and not fleet.local_only:
        raise UserError(
            "The fleet knows its broker's address, but not this machine's. Run `edgemapo fleet phones --host HOST`."
        )
    port = 8443 if broker.port in (8883, 65535) else broker.port + 1
    return SiteSettings(port, _hosts([*broker.hosts, *first_hosts]))


def _hosts(hosts: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_plain(check_host(host)) for host in hosts))


def _store(fleet: Fleet, settings: SiteSettings) -> None:
    fleet.phones_folder.mkdir(mode=0o700, exist_ok=True)
    write_file(fleet.phones_folder / _SETTINGS, json.dumps(dataclasses.asdict(settings), indent=1), PRIVATE)


def open_site(fleet: Fleet, first_host: str | None = None) -> Site:
    """The fleet's site. If this call makes it, its certificate names `first_host` beside the fleet's hosts."""
    with _locked(fleet):
        settings = _settings(fleet, [first_host] if first_host else [])
        if not (fleet.phones_folder / _SETTINGS).exists():
            _store(fleet, settings)
        return _site(fleet.phones_folder, settings)


def configure(
    fleet: Fleet,
    *,
    port: int | None = None,
    hosts: Sequence[str] = (),
    certificate: PathLike | None = None,
    key: PathLike | None = None,
    fleet_authority: bool = False,
) -> Site:
    """Change what is given. Other `hosts` need a new authority, which each phone must then trust."""
    if bool(certificate) != bool(key) or (certificate and fleet_authority):
        raise UserError("Give both --certificate and --key, or --fleet-authority without them.")
    if port is not None and check_port(port) == fleet.address.port and not fleet.facts.external:
        raise UserError(f"The fleet's broker has port {port}. Give phones another.")
    with _locked(fleet):
        settings = _settings(fleet, hosts)
        if certificate and key:
            named = [name for name in _names(_read_own(Path(certificate))) if "*" not in name]
            if not (hosts := hosts or named):
                raise UserError(f"{certificate} names no single host. Give --host too.")
            settings = dataclasses.replace(
                settings, certificate=str(Path(certificate).absolute()), key=str(Path(key).absolute())
            )
        elif fleet_authority:
            settings = dataclasses.replace(settings, certificate=None, key=None)
        settings = dataclasses.replace(settings, port=port or settings.port, hosts=_hosts(hosts or settings.hosts))
        if settings.certificate:
            (own := _site(fleet.phones_folder, settings)).tls_context()
            for host in settings.hosts:
                if not own.covers(host):
                    raise UserError(f"{settings.certificate} is not for {host}. Give a --host that it names.")
        _store(fleet, settings)
        return _site(fleet.phones_folder, settings)
