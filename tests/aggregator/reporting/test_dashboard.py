import socket
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from prometheus_client.parser import text_string_to_metric_families

from edgemapo.aggregator.reporting import dashboard
from edgemapo.aggregator.reporting.dashboard import Dashboard, showing
from edgemapo.aggregator.reporting.standing import standing
from edgemapo.core.errors import UserError
from edgemapo.core.protocol import messages
from edgemapo.core.protocol.messages import Health, Update
from support.conversation import Conversation
from support.runs import HOSTILE


def get(url, path, **headers):
    connection = HTTPConnection(urlsplit(url).netloc)
    try:
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def test_it_says_why_each_device_is_not_training(tmp_path, bundle):
    with Conversation(tmp_path, bundle, per_round=2, rounds=50) as talk:
        talk.run(to_round=1)
        now = standing(talk.aggregator, ["new"])
        assert sorted(state for state, _ in now.devices.values()) == [
            "never seen",
            *["not sampled"] * 2,
            *["working"] * 2,
        ]
        slow, gone = talk.aggregator.switchboard.exchange.invited
        talk.tamper = lambda name, _, message: [] if name == slow and isinstance(message, Update) else [message]
        talk.stop_device(gone)
        while not talk.aggregator.switchboard.names("silent"):
            talk.step()
        now = standing(talk.aggregator)
        assert (now.devices[slow][0], now.devices[gone][0], now.online) == ("late", "offline", 3)


def test_prometheus_reads_the_run_and_hostile_text_stays_a_label(tmp_path, bundle):
    with Conversation(tmp_path, bundle, evaluate_every=2) as talk, showing(talk.aggregator, Dashboard(0)) as url:
        talk.run(to_round=3)
        talk.deliver("ann", True, messages.encode(Health("1", HOSTILE)))
        result = talk.run()
        families = text_string_to_metric_families(get(url, "/metrics")[1])
    samples = {(each.name, each.labels.get("device")): each for family in families for each in family.samples}
    assert samples["edgemapo_round", None].value == 6 and samples["edgemapo_accuracy", None].value == result["accuracy"]
    assert samples["edgemapo_device_updates_total", "bo"].value == 6
    assert samples["edgemapo_device_info", "ann"].labels["board"] == HOSTILE.replace("\x1b", "?").replace("\n", " ")
    assert all(name.startswith("edgemapo_") for name, _ in samples)


def test_only_its_own_names_are_answered(tmp_path, bundle):
    with Conversation(tmp_path, bundle) as talk, showing(talk.aggregator, Dashboard(0)) as url:
        assert "0 of 4 ready" in get(url, "/", Host="localhost:9000")[1]
        for host in ("other.example", "127.0.0.1.other.example", "[", ""):
            assert get(url, "/metrics", Host=host)[0] == 403
        assert get(url, "/../run.sqlite")[0] == 404


def test_a_taken_port_stops_a_run_only_if_it_was_asked_for(tmp_path, bundle, monkeypatch):
    with Conversation(tmp_path, bundle) as talk, socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setattr(dashboard, "DEFAULT_PORT", port := taken.getsockname()[1])
        with showing(talk.aggregator, Dashboard()) as url:
            assert urlsplit(url).port != port and get(url, "/live")[0] == 200
        with pytest.raises(UserError, match="--dashboard-port"), showing(talk.aggregator, Dashboard(port)):
            pass
