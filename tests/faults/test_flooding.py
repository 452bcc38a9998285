"""One sender that says far too much, through a real broker."""

import threading
import time

import psutil
import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from edgemapo.aggregator.report import report
from edgemapo.core.mqtt.address import Address
from edgemapo.core.mqtt.inbox import Delivery, Inbox
from edgemapo.core.mqtt.link import Link
from edgemapo.core.protocol import messages
from edgemapo.core.protocol.messages import Fetch, Status, bundle_name
from support.brokers import Mosquitto
from support.conversation import Conversation, digests
from support.processes import progress, until
from support.task import NAMES


def test_a_flood_fills_only_its_own_share_of_the_inbox():
    inbox = Inbox()
    for _ in range(2):  # the second time, after emptying
        for topic, size in [("small", 1)] * 1000 + [("large", 300_000)] * 1000 + [("calm", 1)]:
            inbox.put(Delivery(topic, bytes(size)))
        topics = [inbox.get(0).topic for _ in range(len(inbox))]
        assert [topics.count(topic) for topic in ("small", "large", "calm")] == [100, 14, 1]
    for index in range(1000):
        inbox.put(Delivery(str(index), bytes(300_000)))
    assert 150 < len(inbox) < 170


def test_a_flooding_device_is_ignored_for_a_second(bundle, tmp_path):
    with Conversation(tmp_path, bundle) as talk:
        talk.run(to_round=1)
        for _ in range(5000):
            talk.deliver("bo", True, b"\xc1")
        result = talk.run()
    assert result["events"]["flooding"] == 1 and result["events"]["refused malformed"] <= 200
    assert digests(result) == {result["model_digest"]}


def test_a_huge_packet_is_never_held(tmp_path):
    broker = Mosquitto(tmp_path)
    broker.config.write_text(broker.config.read_text().replace("max_packet_size 2000000\n", ""))
    with (
        broker,
        Link(address := Address.from_url(broker.url), "ann", ["in"]) as link,
        Link(address, "bo", ["x"]) as other,
    ):
        other.publish("in", bytes(30 << 20))
        assert link.is_rivalled(20) and link.traffic.down < 1000
        until(lambda: other.publish("in", b"hello") or link.receive(0.1) == Delivery("in", b"hello"))


@pytest.mark.slow
def test_rounds_go_on_in_bounded_memory_under_a_flood(mosquitto, bundle, data_file, processes, tmp_path):
    out, stop = tmp_path / "run", threading.Event()
    for name in NAMES[:2]:
        processes.client(mosquitto.url, name, data_file)
    options = ["--broker", mosquitto.url, "--min-devices=2", "--until=never", "--deadline-s=2", "--quorum=0"]
    aggregator = processes.start("serve", bundle.path, "--out", out, *options)
    until(lambda: progress(out)["rounds"] > 20)
    memory = psutil.Process(aggregator.pid).memory_info
    calm_bytes, peak_bytes, sent = memory().rss, 0, []
    fetch = messages.encode(Fetch(bundle_name(bundle.sha256), 0, 1 << 18))

    def flood():
        client = Client(CallbackAPIVersion.VERSION2)
        client.connect("127.0.0.1", mosquitto.port)
        while not stop.wait(0.002):
            status = messages.encode(Status(len(sent), 0, "ready", 0))
            for payload in [bytes(290_000), bytes(400_000), *[b"\xc1", fetch, status] * 5]:
                client.publish("emo/up/loud", payload)
                sent.append(len(payload))
            while client.want_write():
                client.loop(0.1)
        client.disconnect()

    (thread := threading.Thread(target=flood)).start()
    try:
        rounds = report(out)["rounds"]
        while thread.is_alive() and (sum(sent) < 1e9 or report(out)["rounds"] < rounds + 20):
            assert aggregator.poll() is None and sum(sent) < 3e10
            peak_bytes = max(peak_bytes, memory().rss)
            time.sleep(0.1)
    finally:
        stop.set()
        thread.join()
    assert sum(sent) >= 1e9 and peak_bytes - calm_bytes < 60 << 20
    assert until(lambda: report(out)["events"].get("flooding")) and aggregator.log.stat().st_size < 100_000
