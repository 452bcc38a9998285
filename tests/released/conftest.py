"""Unpacks what the release wrote (see remake.py), with new keys and passwords in place of its own."""

import hashlib
import json
import re
import secrets
import tarfile
from collections import defaultdict
from pathlib import Path

import pytest

from edgemapo.aggregator.brokers.config import password_hash
from edgemapo.aggregator.brokers.embedded import free_port
from edgemapo.aggregator.fleet import certificates

PLACEHOLDER = re.compile(r"<<(.+?)>>")


def new_secrets():
    """A function from a placeholder to the text that takes its place."""
    authority = certificates.authority("edgemapo-test")
    broker = certificates.server("edgemapo-test.local", authority)
    phones = certificates.phone_authority("edgemapo phones test", ["127.0.0.1"])
    page = certificates.phone_server(["127.0.0.1"], phones)
    passwords = defaultdict(secrets.token_urlsafe)
    known = {
        "port": str(free_port()),
        "phones port": str(free_port()),
        "authority": authority.certificate_pem.decode().replace("\n", "\\n"),  # inside a JSON string
        "fleet/authority.pem": authority.certificate_pem.decode(),
        "fleet/broker.pem": broker.certificate_pem.decode(),
        "fleet/broker.key": broker.key_pem.decode(),
        "fleet/phones/authority.pem": (phones.certificate_pem + phones.key_pem).decode(),
        "fleet/phones/server.pem": (page.certificate_pem + page.key_pem).decode(),
    }

    def secret(placeholder):
        match placeholder[1].split(" of "):
            case "password", user:
                return passwords[user]
            case "hash", user:
                return password_hash(passwords[user])
        return known[placeholder[1]]

    return secret


@pytest.fixture
def packed(tmp_path):
    """The archive's files as they are committed."""
    with tarfile.open(Path(__file__).with_name("5bc3a26.tar.xz")) as archive:
        archive.extractall(tmp_path / "released", filter="data")
    return tmp_path / "released"


@pytest.fixture
def released(packed):
    """A folder as a user of the release has it."""
    secret = new_secrets()
    for path in [*packed.glob("fleet/**/*"), *packed.glob("kit-*/credential.json")]:
        if path.is_file() and ".sqlite" not in path.name:
            path.write_text(PLACEHOLDER.sub(secret, path.read_text()))
    for path in packed.glob("kit-*/kit.json"):
        manifest, credential = json.loads(path.read_text()), path.with_name("credential.json")
        manifest["sha256"][credential.name] = hashlib.sha256(credential.read_bytes()).hexdigest()
        path.write_text(json.dumps(manifest, indent=1))
    return packed


@pytest.fixture
def expected(packed):
    """What the release itself reported, by the name of the file."""
    return {path.stem: json.loads(path.read_text()) for path in packed.glob("expected/*.json")}
