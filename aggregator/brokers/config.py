"""The files that Mosquitto reads from a fleet's folder."""

import base64
import hashlib
import os
import pwd
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...core.files import write_file
from ...core.mqtt.address import AGGREGATOR, down_topic, up_topic
from ...core.protocol.messages import MAX_PAYLOAD_BYTES

if TYPE_CHECKING:  # the fleet imports this module
    from ..fleet.plugs import Plug

CONFIG, PASSWORDS, ACCESS = "mosquitto.conf", "passwords", "access"
AUTHORITY, CERTIFICATE, KEY = "authority.pem", "broker.pem", "broker.key"
_ITERATIONS = 101  # Mosquitto's own; the passwords are 192 random bits


class Plugins(NamedTuple):
    """The libraries that read the password and access files, from Mosquitto 3 on."""

    passwords: str
    access: str


def _account_lines(plugins: Plugins | None) -> list[str]:
    if not plugins:
        return [f"password_file {PASSWORDS}", f"acl_file {ACCESS}"]
    return [
        f"global_plugin {plugins.passwords}",
        f"plugin_opt_password_file {PASSWORDS}",
        f"global_plugin {plugins.access}",
        f"plugin_opt_acl_file {ACCESS}",
    ]


def write_config(folder: Path, port: int, local_only: bool, plugins: Plugins | None = None) -> None:
    """Paths are relative: Mosquitto runs in `folder`."""
    lines = [
        "# Rewritten whenever `edgemapo serve` starts.",
        f"user {pwd.getpwuid(os.geteuid()).pw_name}",
        "allow_anonymous false",
        *_account_lines(plugins),
        "persistence false",
        "# Smart plugs leave a retained will, and are turned away by a broker that retains nothing.",
        f"retain_available {str(any(folder.glob('plugs/*.json'))).lower()}",
        "set_tcp_nodelay true",
        f"max_packet_size {MAX_PAYLOAD_BYTES + 1000}",
        f"listener {port} 127.0.0.1" if local_only else f"listener {port}",
        f"certfile {CERTIFICATE}",
        f"keyfile {KEY}",
        "# Otherwise one device could throw another off by taking its client id.",
        "use_username_as_clientid true",
    ]
    write_file(folder / CONFIG, "\n".join(lines) + "\n", 0o600)


def password_hash(password: str) -> str:
    salt = os.urandom(12)
    hashed = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, _ITERATIONS)
    return f"$7${_ITERATIONS}${base64.b64encode(salt).decode()}${base64.b64encode(hashed).decode()}"


def read_hashes(folder: Path) -> dict[str, str]:
    """The password file, by user."""
    text = path.read_text(errors="replace") if (path := folder / PASSWORDS).exists() else ""
    return dict(line.split(":", 1) for line in text.splitlines() if ":" in line)


def _plug_rules(plug: Plug, prefix: str) -> list[str]:
    """The denial is needed because the devices' patterns apply to every user."""
    writes = [f"topic write {topic}" for topic in plug.writable_topics]
    return [f"user {plug.username}", f"topic deny {prefix}/#", *writes]


def write_access(folder: Path, prefix: str, hashes: dict[str, str], plugs: Sequence[Plug]) -> None:
    """`hashes` are those of the aggregator and the devices. One rule serves all devices, however many."""
    rules = [
        f"pattern write {up_topic(prefix, '%u')}",
        f"pattern read {down_topic(prefix, '%u')}",
        f"pattern read {down_topic(prefix, None)}",
        f"user {AGGREGATOR}",
        f"topic read {up_topic(prefix, '+')}",
        f"topic write {down_topic(prefix, '+')}",
        f"topic write {down_topic(prefix, None)}",
        *(f"topic read {topic}" for plug in plugs for topic in plug.topics),
        *(rule for plug in plugs for rule in _plug_rules(plug, prefix)),
    ]
    hashes = hashes | {plug.username: password_hash(plug.password) for plug in plugs}
    write_file(folder / ACCESS, "\n".join(rules) + "\n", 0o600)
    write_file(folder / PASSWORDS, "".join(f"{user}:{hashed}\n" for user, hashed in hashes.items()), 0o600)
