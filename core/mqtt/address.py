"""Where a broker is, who we are to it, and the topics that we use there."""

import ipaddress
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ..errors import UserError
from ..files import PathLike

PREFIX = "emo"  # short, since it is part of every packet
AGGREGATOR = "aggregator"
PASSWORD_VARIABLE = "EDGEMAPO_PASSWORD"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")


def is_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None and name != AGGREGATOR


def check_name(name: str) -> str:
    if not is_name(name):
        raise UserError(
            f"{name!r} cannot name a device. Use up to 63 ASCII letters, digits, dots, hyphens and "
            f"underscores, starting with a letter or digit, and not {AGGREGATOR!r}."
        )
    return name


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True)
class Address:
    """`hosts` are tried in turn. `authority` is the certificate, as PEM, that the broker's must descend from.

    With `pinned`, that authority signs for one broker only, so the name in its certificate is not checked.
    """

    hosts: tuple[str, ...]
    port: int
    tls: bool = False
    authority: str | None = field(default=None, repr=False)
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    prefix: str = PREFIX
    pinned: bool = False

    def __post_init__(self) -> None:
        for host in self.hosts:
            if not self.tls and not is_loopback(host):
                raise UserError(f"Plain MQTT is only for this machine, and {host} is not. Use mqtts://{host}.")

    @classmethod
    def from_url(cls, url: str, authority_file: PathLike | None = None) -> "Address":
        """Read `mqtt[s]://[user@]host[:port][/prefix]`. The password comes from the environment."""
        try:
            parts = urlsplit(url if "://" in url else f"mqtt://{url}")
            port = parts.port
            if parts.scheme not in ("mqtt", "mqtts") or not parts.hostname:
                raise ValueError("it needs mqtt:// or mqtts:// and a host")
            if not all(_NAME.fullmatch(level) for level in (parts.path.strip("/") or PREFIX).split("/")):
                raise ValueError("its topic prefix may hold only letters, digits, dots, hyphens and slashes")
        except ValueError as error:
            raise UserError(f"Bad broker URL: {error}. An example is mqtt://127.0.0.1:1883.") from None
        if parts.password is not None:
            raise UserError(f"Other users can read a password in a command line. Put it in {PASSWORD_VARIABLE}.")
        tls = parts.scheme == "mqtts"
        return cls(
            hosts=(parts.hostname,),
            port=port or (8883 if tls else 1883),
            tls=tls,
            authority=Path(authority_file).read_text("latin-1") if authority_file else None,
            username=unquote(parts.username) if parts.username else None,
            password=os.environ.get(PASSWORD_VARIABLE),
            prefix=parts.path.strip("/") or PREFIX,
        )

    def __str__(self) -> str:
        return " or ".join(f"{'mqtts' if self.tls else 'mqtt'}://{host}:{self.port}" for host in self.hosts)


def up_topic(prefix: str, name: str) -> str:
    return f"{prefix}/up/{name}"


def down_topic(prefix: str, name: str | None) -> str:
    """To one device, or with no name to all."""
    return f"{prefix}/all" if name is None else f"{prefix}/down/{name}"


def packet_bytes(topic: str, payload: bytes) -> int:
    """The size of a PUBLISH packet at QoS 0."""
    rest = 2 + len(topic) + len(payload)
    return 1 + -(-rest.bit_length() // 7) + rest
