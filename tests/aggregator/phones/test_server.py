"""The phones' port, with real TLS and a real Mosquitto but no browser."""

import base64
import datetime
import hashlib
import http.client
import json
import os
import queue
import socket
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from gzip import decompress

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from edgemapo.aggregator.brokers.embedded import free_port
from edgemapo.aggregator.fleet import certificates, init
from edgemapo.aggregator.phones import page, relay, server
from edgemapo.aggregator.phones.invitations import invite, redeem
from edgemapo.aggregator.phones.site import configure, open_site
from edgemapo.aggregator.serve import fleet_broker
from edgemapo.core.errors import UserError
from edgemapo.core.mqtt.link import Connection, Link
from edgemapo.core.protocol.messages import MAX_PAYLOAD_BYTES
from support.brokers import listening
from support.processes import program, refusal, run, until


class Phone:
    def __init__(self, site, authority=None):
        self.port, self.context = site.port, ssl.create_default_context(cadata=authority or site.authority)
        self.context.verify_flags |= ssl.VERIFY_X509_STRICT
        until(lambda: listening(self.port))

    def ask(self, path, body=None, method=None, **headers):
        with closing(http.client.HTTPSConnection("127.0.0.1", self.port, context=self.context)) as connection:
            connection.request(method or ("GET" if body is None else "POST"), path, body, headers)
            response = connection.getresponse()
            return response.status, response.read(), response.headers

    def join(self, token):
        status, body, _ = self.ask("/join", json.dumps({"invitation": token}))
        return status, json.loads(body)

    @contextmanager
    def mqtt(self, name=None, password=None):
        client, events = Client(CallbackAPIVersion.VERSION2, transport="websockets"), queue.Queue()
        client.on_connect = lambda _c, _d, _f, code, _p: events.put(str(code))
        client.on_subscribe = lambda *_: events.put("subscribed")
        client.on_message = lambda _c, _d, message: events.put(message.payload)
        client.on_disconnect = lambda *_: events.put("dropped")
        client.tls_set_context(self.context)
        client.username_pw_set(name, password)
        client.connect("127.0.0.1", self.port)
        client.loop_start()
        try:
            yield client, lambda: events.get(timeout=20)
        finally:
            client.disconnect()
            client.loop_stop()

    def verdict(self, *credential):
        with self.mqtt(*credential) as (_, next_event):
            return next_event()


@pytest.fixture
def fleet(tmp_path):
    return init(tmp_path / "fleet", ["127.0.0.1"], port=free_port())


@pytest.fixture
def phone(fleet):
    """The fleet gets its port for phones only once it is being served."""
    program("mosquitto")
    with fleet_broker(fleet):
        yield Phone(configure(fleet, port=free_port()))


def test_an_invitation_enrols_one_phone_and_is_stored_hashed(fleet, phone):
    invitation = invite(fleet, "ann")
    assert invitation.url == f"https://127.0.0.1:{phone.port}/#{invitation.token}"
    (stored,) = fleet.phones_folder.glob("invitations/*")
    assert invitation.token not in stored.name + stored.read_text() and stored.stat().st_mode & 0o77 == 0
    assert fleet.names() == []
    with ThreadPoolExecutor(8) as pool:
        (status, joined), *others = sorted(pool.map(phone.join, [invitation.token] * 8), key=lambda each: each[0])
    assert (status, joined) == (200, {"name": "ann", "password": fleet.credential("ann").password, "prefix": "emo"})
    assert all(status == 403 and "has been used" in body["error"] for status, body in others)


def test_expired_and_malformed_invitations_are_refused(fleet, phone):
    token = invite(fleet, "ann", expires_s=0.01).token
    time.sleep(0.02)
    status, body = phone.join(token)
    assert status == 403 and "expired" in body["error"] and "new code" in body["error"]
    bodies = [b"{", b"[]", b'{"invitation": 1}', b"\xff", b"[" * 1000, b'{"invitation": "*"}', b" " * 2000]
    assert [phone.ask("/join", body)[0] for body in bodies] == [400] * 5 + [403, 413]
    assert fleet.names() == []


def test_a_kit_is_downloaded_once_from_the_pinned_key(fleet, phone):
    kit, browser = invite(fleet, "ann", payload=b"\0kit"), invite(fleet, "bob")
    assert phone.join(kit.token)[0] == phone.ask(f"/kit/{browser.token}")[0] == 403
    assert phone.ask(f"/kit/{kit.token}", method="HEAD")[0] == 405
    curl = [program("curl"), "-fsk", "--noproxy", "*", kit.url, "--pinnedpubkey"]
    wrong = f"sha256//{base64.b64encode(bytes(32)).decode()}"
    results = [subprocess.run([*curl, pin], capture_output=True) for pin in (wrong, *[kit.public_key_pin] * 2)]
    assert [(each.returncode, each.stdout) for each in results] == [(90, b""), (0, b"\0kit"), (22, b"")]


def test_the_relay_carries_a_session_until_the_phone_is_revoked(fleet, phone):
    password, spare = phone.join(invite(fleet, "ann").token)[1]["password"], invite(fleet, "ann")
    until(lambda: phone.verdict("ann", password) == "Success")
    large = os.urandom(MAX_PAYLOAD_BYTES)
    with Link(fleet.address, "aggregator", ["emo/up/+"]) as link, phone.mqtt("ann", password) as (client, next_event):
        assert isinstance(link.receive(20), Connection) and next_event() == "Success"
        client.subscribe("emo/down/ann")
        assert next_event() == "subscribed"
        client.publish("emo/up/ann", large)
        assert link.receive(20).payload == large
        link.publish("emo/down/ann", large[::-1])
        assert next_event() == large[::-1]
        fleet.revoke("ann")
        assert next_event() == "dropped"
    assert phone.verdict("ann", password) == "Not authorized"
    assert phone.join(spare.token)[0] == 403


def test_a_stranger_reads_only_the_page_and_the_authority(fleet, phone):
    assert phone.verdict() == phone.verdict("aggregator", "guess") == "Not authorized"
    for path in ("/bundle", "/metrics", "/report.json", "/fleet.json", "/server.pem", "/../../../__init__.py"):
        assert phone.ask(path)[0] == 404
    assert phone.ask("/mqtt")[0] == 400
    assert hashlib.sha256(phone.ask("/authority.crt")[1]).digest() == bytes.fromhex(open_site(fleet).fingerprint)
    status, body, headers = phone.ask("/")
    assert status == 200 and b"<html" in decompress(body) and headers["Cache-Control"] == "no-cache"
    assert "default-src 'none'" in headers["Content-Security-Policy"]
    assert phone.ask("/", **{"If-None-Match": headers["ETag"]})[:2] == (304, b"")
    (engine,) = page.BUILT.glob("*.wasm.gz")
    _, body, headers = phone.ask(f"/{engine.stem}")
    assert body == engine.read_bytes() and "immutable" in headers["Cache-Control"]
    assert (headers["Content-Type"], headers["Content-Encoding"]) == ("application/wasm", "gzip")


def test_connections_and_requests_are_bounded(phone, monkeypatch):
    monkeypatch.setattr(relay, "MAX_CONNECTIONS_PER_ADDRESS", 1)
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Protocol": "mqtt"}
    upgrade |= {"Sec-WebSocket-Version": "13", "Sec-WebSocket-Key": base64.b64encode(bytes(16)).decode()}
    with closing(http.client.HTTPSConnection("127.0.0.1", phone.port, context=phone.context)) as first:
        first.request("GET", "/mqtt", headers=upgrade)
        assert first.getresponse().status == 101
        assert phone.ask("/mqtt", **upgrade)[0] == 429
    until(lambda: phone.ask("/mqtt", **upgrade)[0] == 101)
    monkeypatch.setattr(server, "MAX_REQUESTS", 1)
    until(lambda: phone.ask("/")[0] == 429)


@pytest.mark.parametrize(
    ("own", "other"), [("10.1.1.1", "10.1.1.2"), ("10.1.1.1", "bank.test"), ("a.test", "b.test"), ("a.test", "::1")]
)
def test_the_authority_vouches_only_for_the_fleets_hosts(tmp_path, own, other):
    authority = certificates.phone_authority("some phones", [own])
    (tmp_path / "ca.pem").write_bytes(authority.certificate_pem)

    def verify(host):
        leaf = certificates.phone_server([host], authority).certificate_pem
        command = [program("openssl"), "verify", "-CAfile", tmp_path / "ca.pem"]
        return subprocess.run(command, input=leaf, capture_output=True)

    assert verify(own).returncode == 0 and b"subtree violation" in verify(other).stderr


def test_the_certificate_is_renewed_under_the_same_authority_and_key(fleet, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(certificates, "_PHONE_DAYS", 10)
        old = open_site(fleet)
    new = open_site(fleet)
    assert (new.authority, new.public_key_pin, new) == (old.authority, old.public_key_pin, open_site(fleet))
    lifetime = new.certificate.not_valid_after_utc - new.certificate.not_valid_before_utc
    assert datetime.timedelta(days=300) < lifetime <= datetime.timedelta(days=825)


def test_another_host_needs_another_authority(fleet):
    first = invite(fleet, "ann", host="fleet.test")
    with pytest.raises(UserError, match="fleet phones --host"):
        invite(fleet, "ann", host="other.test")
    configure(fleet, hosts=["other.test"])
    second = invite(fleet, "ann")
    assert second.url.startswith("https://other.test:") and second.fingerprint != first.fingerprint


def test_a_users_own_certificate_is_served(fleet, tmp_path):
    program("mosquitto")
    authority = certificates.phone_authority("some company", ["127.0.0.1"])
    leaf = certificates.phone_server(["127.0.0.1"], authority)
    for name, content in {"cert": leaf.certificate_pem, "key": leaf.key_pem, "wrong": authority.key_pem}.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match="own key"):
        configure(fleet, certificate=tmp_path / "cert", key=tmp_path / "wrong")
    site = configure(fleet, certificate=tmp_path / "cert", key=tmp_path / "key", port=free_port())
    with fleet_broker(fleet):
        phone = Phone(site, authority.certificate_pem.decode())
        assert phone.join(invite(fleet, "ann").token)[0] == 200 and phone.ask("/authority.crt")[0] == 404


def test_a_taken_port_is_reported_and_tried_again(fleet, caplog):
    program("mosquitto")
    site = configure(fleet, port=free_port())
    with socket.create_server(("127.0.0.1", site.port)) as taken, fleet_broker(fleet):
        until(lambda: "fleet phones --port" in caplog.text)
        taken.close()
        assert Phone(site).ask("/authority.crt")[0] == 200


def test_a_fleet_without_phones_loads_no_web_server(fleet):
    program("mosquitto")
    script = (
        "import sys; from edgemapo.aggregator.serve import Fleet, fleet_broker\n"
        "with fleet_broker(Fleet(sys.argv[1])): pass\n"
        "assert 'aiohttp' not in sys.modules"
    )
    subprocess.run([sys.executable, "-P", "-c", script, fleet.folder], check=True)


@pytest.mark.slow
def test_flash_phone(fleet):
    command = ["flash", "phone", "--fleet", fleet.folder, "--name", "ann"]
    printed = json.loads(run(*command, "--json").stdout)
    assert printed["url"] == f"https://127.0.0.1:{fleet.address.port + 1}/#{printed['token']}"
    assert redeem(fleet, printed["token"], download=False) == ("ann", b"")
    text = run(*command).stdout
    assert "█" in text and printed["fingerprint"][:47] in text
    assert "--wifi does nothing" in refusal(*command, "--wifi", "home")
    assert "up to a week" in refusal(*command, "--expires-min", "0")
