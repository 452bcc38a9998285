"""What a fleet's real Mosquitto lets in, and what it does not."""

import stat
import time
from contextlib import ExitStack
from dataclasses import replace

import pytest

from edgemapo.aggregator.fleet import init
from edgemapo.aggregator.serve import fleet_broker
from edgemapo.core.errors import UserError
from edgemapo.core.mqtt.link import Delivery, Link
from support.processes import until


def connect(address, topics=("#",), name="probe"):
    return Link(address, name, topics, patience_s=1)


def heard(link):
    events = iter(lambda: link.receive(0.3), None)
    return {(event.topic, event.payload) for event in events if isinstance(event, Delivery)}


def enrolled(fleet, name):
    fleet.enrol(credential := fleet.credential(name))
    return credential.address


def test_strangers_are_refused(fleet, tmp_path):
    ann, other = enrolled(fleet, "ann"), init(tmp_path / "other", ["127.0.0.1"])
    with fleet_broker(fleet):
        for address, cause in [
            (replace(ann, username=None), "refused the credential"),
            (replace(ann, password="guess"), "refused the credential"),
            (replace(ann, username="aggregator"), "refused the credential"),
            (replace(ann, authority=other.address.authority), "certificate verify failed"),
            (replace(ann, tls=False), "Cannot connect"),
        ]:
            with pytest.raises(UserError, match=cause), connect(address):
                pass
        with connect(ann) as link:
            assert link.traffic.down


def test_a_device_is_confined_to_its_own_topics(fleet):
    addresses = enrolled(fleet, "ann"), enrolled(fleet, "bo"), fleet.address
    topics = ["emo/up/ann", "emo/up/bo", "emo/down/ann", "emo/down/bo", "emo/all", "emo/up/aggregator", "other"]
    with fleet_broker(fleet), ExitStack() as stack:
        # All three ask for one client id, which must not let one throw another off.
        ann, bo, aggregator = (stack.enter_context(connect(address)) for address in addresses)
        for topic in topics:
            ann.publish(topic, b"ann")
            aggregator.publish(topic, b"aggregator")
        assert [topic for topic, payload in heard(aggregator) if payload == b"ann"] == ["emo/up/ann"]
        assert heard(bo) == {("emo/down/bo", b"aggregator"), ("emo/all", b"aggregator")}
        assert heard(ann) == {("emo/down/ann", b"aggregator"), ("emo/all", b"aggregator")}


def test_devices_are_enrolled_and_revoked_while_it_runs(fleet):
    with fleet_broker(fleet):
        ann = enrolled(fleet, "ann")
        with Link(ann, "ann", ["#"]) as link:
            fleet.revoke("ann")
            until(lambda: "refused the credential" in link.failure, 10)
        again = enrolled(fleet, "ann")
        time.sleep(0.5)
        with connect(again), pytest.raises(UserError, match="refused the credential"), connect(ann):
            pass


def test_secrets_are_private_and_never_overwritten(fleet):
    password = enrolled(fleet, "ann").password
    assert fleet.credential("ann").password == password
    assert password not in repr(fleet.credential("ann")) + repr(fleet.credential("ann").address)
    for path in [fleet.folder, *fleet.folder.rglob("[a-z]*")]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path
    with pytest.raises(UserError, match="not empty"):
        init(fleet.folder, ["127.0.0.1"])


@pytest.mark.parametrize("name", ["a/b", "#", "+", "aggregator", "a b", "é", "$(id)", "../x", "ann\n", "ANN"])
def test_names_that_could_escape_a_topic_or_file_are_refused(name, fleet):
    enrolled(fleet, "ann")
    with pytest.raises(UserError, match="name"):
        fleet.credential(name)
