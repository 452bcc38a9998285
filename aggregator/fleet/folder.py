"""A fleet's folder: its authority, its broker's certificate, and a credential for each device.

Nothing in it names the machine or the folder's own path, so it can be moved.
"""

import dataclasses
import fcntl
import json
import os
import re
import secrets
import ssl
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import UserError
from ...core.files import PathLike, read_record, write_file
from ...core.mqtt.address import AGGREGATOR, PREFIX, Address, check_name, is_loopback
from ...core.mqtt.credential import Credential
from ..brokers.config import AUTHORITY, CERTIFICATE, KEY, password_hash, read_hashes, write_access, write_config
from ..store.sightings import open_sightings
from .plugs import Plug

FORMAT = 1
PRIVATE = 0o600
_FILE = "fleet.json"
_HOST = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}|[0-9A-Fa-f]*:[0-9A-Fa-f.]*:[0-9A-Fa-f:.]*")


@dataclass(frozen=True)
class Facts:
    """`announced` is the fleet's own `.local` name, which follows `serve` wherever it runs."""

    aggregator: Credential
    announced: str | None = None
    external: bool = False
    format: int = FORMAT


class Fleet:
    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        self.facts = read_record(Facts, self.folder / _FILE, "Give a folder that `edgemapo fleet init` made.")

    @property
    def local_only(self) -> bool:
        return all(map(is_loopback, self.facts.aggregator.hosts))

    @property
    def address(self) -> Address:
        """Where the aggregator finds the broker."""
        address = self.facts.aggregator.address
        return address if self.facts.external else dataclasses.replace(address, hosts=("127.0.0.1",))

    @property
    def phones_folder(self) -> Path:
        """It exists once a phone has been invited, or the phones' port has been set."""
        return self.folder / "phones"

    def invitation_path(self, name: str, token_sha256: str) -> Path:
        return self.phones_folder / "invitations" / f"{check_name(name)}.{token_sha256}"

    def names(self) -> list[str]:
        return self._named(".json")

    def revoked(self) -> list[str]:
        return self._named(".revoked")

    def credential(self, name: str) -> Credential:
        """The device's credential or, if it has none, a fresh one that `enrol` would make good."""
        return self.credentials([name])[0]

    def credentials(self, names: Iterable[str]) -> list[Credential]:
        """`credential` for each of many."""
        spellings, found = {name.lower(): name for name in self.names()}, {}
        for name in names:
            if (other := spellings.setdefault(name.lower(), name)) != name:  # one file on a Mac, one host name anywhere
                raise UserError(f"The fleet has a device {other}. Use that spelling, or another name.")
            path = self._path(name)
            password = self._stored(path).password if path.exists() else secrets.token_urlsafe(24)
            found[name] = dataclasses.replace(self.facts.aggregator, name=name, password=password)
        return list(found.values())

    def enrol(self, *credentials: Credential) -> None:
        for credential in credentials:
            write_file(self._path(credential.name), credential.to_json(), PRIVATE)
            self._path(credential.name).with_suffix(".revoked").unlink(missing_ok=True)
        self.write_access(changed={credential.name for credential in credentials})

    def is_enrolled(self, name: str) -> bool:
        return self._path(name).exists()

    def revoke(self, name: str) -> None:
        """Shut a device out, and erase its log, crash and reason. Its name and last contact stay in the status."""
        if self._withdraw_invitations(name) and not self.is_enrolled(name):
            return
        self._require(name)
        self._shut_out(name)
        with open_sightings(self.folder) as sightings:
            sightings.erase_troubles(name)

    def forget(self, name: str) -> None:
        """Shut a device out, and erase it from the status. The runs that it took part in are not changed."""
        mark, was_invited = self._path(name).with_suffix(".revoked"), self._withdraw_invitations(name)
        if self.is_enrolled(name):
            self._shut_out(name)
        with open_sightings(self.folder) as sightings:
            if not (was_invited or mark.exists() or name in sightings.by_device()):
                self._require(name)
            sightings.forget(name)
        mark.unlink(missing_ok=True)  # last, so that the command can be repeated if it fails

    def _withdraw_invitations(self, name: str) -> bool:
        """One of them would let it back in. False if it had none."""
        pattern = self.invitation_path(name, "?" * 64)
        invitations = list(pattern.parent.glob(pattern.name))
        for path in invitations:
            path.unlink(missing_ok=True)
        return bool(invitations)

    def _shut_out(self, name: str) -> None:
        self._plug_path(name).unlink(missing_ok=True)
        self._path(name).with_suffix(".revoked").touch()
        self._path(name).unlink()
        self.write_access(changed=())

    def plugs(self) -> list[Plug]:
        fix = "Delete it, and run `edgemapo fleet plug` again."
        return [read_record(Plug, path, fix) for path in sorted(self.folder.glob("plugs/*.json"))]

    def plug(self, name: str, kind: str, topic: str) -> Plug:
        """Give a device a smart plug, from the next `serve` on. A plug that is set again keeps its password."""
        self._require(name)
        others = {plug.device: plug for plug in self.plugs()}
        old = others.pop(name, None)
        plug = Plug(name, kind, topic, old.password if old else secrets.token_urlsafe(24))
        for other in others.values():
            if set(other.topics) & set(plug.topics):
                raise UserError(f"The plug {topic} powers {other.device}. Give each device a plug of its own.")
        if any(each.startswith(f"{self.address.prefix}/") for each in plug.writable_topics):
            raise UserError(f"{plug.topics[0]} lies among the fleet's own topics. Give the plug another topic.")
        self._plug_path(name).parent.mkdir(mode=0o700, exist_ok=True)
        write_file(self._plug_path(name), json.dumps(dataclasses.asdict(plug), indent=1), PRIVATE)
        self.write_access(changed=())
        return plug

    def unplug(self, name: str) -> None:
        if not self._plug_path(name).exists():
            raise UserError(f"{name} has no plug. Check the device's name.")
        self._plug_path(name).unlink()
        self.write_access(changed=())

    def write_access(self, changed: Collection[str] | None = None) -> None:
        """Bring the broker's password file and access list up to date.

        If only the devices in `changed` can have a new password, the others' files are not read and hashed again.
        """
        with (self.folder / ".access.lock").open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # so that a slower writer cannot bring a revoked device back
            old = {} if changed is None else read_hashes(self.folder)
            kept = old.keys() - set(changed or ())
            hashes = {AGGREGATOR: password_hash(self.facts.aggregator.password)}
            for name in self.names():
                hashes[name] = old[name] if name in kept else password_hash(self._stored(self._path(name)).password)
            write_access(self.folder, self.address.prefix, hashes, self.plugs())

    def _named(self, suffix: str) -> list[str]:
        files = os.listdir(devices) if (devices := self.folder / "devices").is_dir() else []
        return sorted(file.removesuffix(suffix) for file in files if file.endswith(suffix) and file[0] != ".")

    def _require(self, name: str) -> None:
        if not self.is_enrolled(name):
            raise UserError(f"The fleet has no device {name}. `edgemapo fleet status` lists them.")

    def _plug_path(self, name: str) -> Path:
        return self.folder / "plugs" / f"{check_name(name)}.json"

    def _path(self, name: str) -> Path:
        return self.folder / "devices" / f"{check_name(name)}.json"

    def _stored(self, path: Path) -> Credential:
        return read_record(Credential, path, "Restore it from a copy, or delete it and flash that device again.")


def check_host(host: str) -> str:
    if not _HOST.fullmatch(host):
        raise UserError(f"{host!r} is not a host name or address. Give it bare, such as 192.168.1.20.")
    return host


def check_port(port: int) -> int:
    if not 0 < port < 65536:
        raise UserError(f"There is no port {port}. Use 1 to 65535.")
    return port


def init(
    folder: PathLike,
    hosts: Sequence[str],
    *,
    port: int = 8883,
    external: bool = False,
    ca: PathLike | None = None,
    prefix: str = PREFIX,
) -> Fleet:
    """Make a fleet whose devices look for the broker at each of `hosts` in turn.

    With `external` the broker is someone else's, with a certificate from `ca` or a public authority.
    """
    from . import certificates

    folder, hosts = Path(folder), [hosts] if isinstance(hosts, str) else list(hosts)
    for host in hosts or [""]:
        check_host(host)
    check_port(port)
    if ca and not external:
        raise UserError("A fleet with its own broker has its own authority. Drop --ca, or add --external.")
    if any(folder.glob("*")):
        raise UserError(f"{folder} is not empty, and a new authority would strand its devices. Give a new folder.")
    prefix = Address.from_url(f"mqtt://localhost/{prefix}").prefix
    name, files, authority = f"edgemapo-{secrets.token_hex(4)}", {}, None
    if ca:
        authority = Path(ca).read_text("latin-1")
        if ssl.PEM_HEADER not in authority:
            raise UserError(f"{ca} holds no certificate. Give it in PEM form.")
    if not external:
        # The authority's key is dropped: once it has signed for this broker, it can vouch for no other.
        root = certificates.authority(name)
        broker, authority = certificates.server(f"{name}.local", root), root.certificate_pem.decode()
        files = {AUTHORITY: authority, CERTIFICATE: broker.certificate_pem, KEY: broker.key_pem}
    announced = None if external or all(map(is_loopback, hosts)) else f"{name}.local"
    hosts += [announced] if announced else []
    aggregator = Credential(AGGREGATOR, secrets.token_urlsafe(24), tuple(hosts), port, authority, not external, prefix)
    files[_FILE] = json.dumps(dataclasses.asdict(Facts(aggregator, announced, external)), indent=1)
    files[".gitignore"] = "*\n"  # the folder holds secrets, and is often made inside a project
    (folder / "devices").mkdir(parents=True, mode=0o700)
    folder.chmod(0o700)
    for file, content in files.items():
        write_file(folder / file, content, PRIVATE)
    fleet = Fleet(folder)
    fleet.write_access()
    if not external:
        write_config(folder, port, fleet.local_only)
    return fleet
