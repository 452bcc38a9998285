"""Smart plugs: their makers' payloads against joules worked out by hand, then a mock plug on a real Mosquitto."""

import json
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from pytest import approx

from edgemapo.aggregator.brokers.embedded import free_port
from edgemapo.aggregator.fleet import init
from edgemapo.aggregator.fleet.plug_meters import PlugMeter
from edgemapo.aggregator.fleet.plugs import KINDS, Plug, PlugSample
from edgemapo.aggregator.serve import fleet_broker, serve
from edgemapo.aggregator.store.tables.stages import Portion
from edgemapo.core.errors import UserError
from edgemapo.core.mqtt.link import Delivery, Link, tls_context
from support.databases import sql
from support.fleets import enrolled_kit, kit_client
from support.processes import program, refusal, run, until


def tasmota(watts):
    energy = {"Total": 6.294, "Period": 217, "Power": watts, "Voltage": 227, "Current": 11.661}
    return "tele/p/SENSOR", json.dumps({"Time": "2024-05-01T10:00:00", "ENERGY": energy})


def shelly1(watt_minutes):
    return "shellies/p/relay/0/energy", str(watt_minutes)


def shelly2(watt_hours):
    return "p/status/switch:0", json.dumps({"apower": 182.5, "voltage": 231.2, "aenergy": {"total": watt_hours}})


def notification(**changed):
    return "p/events/rpc", json.dumps({"method": "NotifyStatus", "params": {"ts": 1.7e9, "switch:0": changed}})


def portions(kind, messages, stages, joined=True):
    """`stages` says when the device enters each."""
    meter, found = PlugMeter(Plug("ann", kind, "p", "")), []
    for now in sorted(messages.keys() | stages.keys()):
        if now in stages:
            meter.clock.enter(stages[now], now)
        if now in messages:
            topic, text = messages[now]
            found += meter.add(meter.plug.parse(topic, text.encode()), now, joined=joined, resting=False)
    return found


def spans(kind, messages, joined=True):
    return [span for _, span in portions(kind, messages, {0: "training"}, joined)]


def test_a_plug_keeps_stages_apart_and_does_not_resolve_an_interval_that_holds_two():
    watts = {now: tasmota(9 if now <= 30 else 5 if now <= 70 else 2) for now in range(0, 111, 10)}
    assert portions("tasmota", watts, {0: "profiling", 35: "training", 80: "idling"}) == [
        (Portion("profiling"), approx((270, 30))),
        (Portion("profiling", resolved=False), approx((35, 5))),
        (Portion("training", resolved=False), approx((35, 5))),
        (Portion("training"), approx((150, 30))),
        (Portion("training", resolved=False), approx((35, 10))),
        (Portion("idling"), approx((60, 30))),
    ]


def test_tasmota_integrates_power_but_not_across_silence():
    messages = {0: tasmota(3), 10: tasmota(5), 20: tasmota([7, 100]), 1000: tasmota(4)}
    assert spans("tasmota", messages) == []
    assert spans("tasmota", messages | {1010: tasmota(6)}) == [approx((40 + 60 + 50, 30))]
    assert spans("tasmota", messages | {1010: tasmota(6)}, joined=False) == []


def test_shelly1_counts_watt_minutes_and_waits_for_ten_of_them():
    assert spans("shelly1", {0: shelly1(100), 60: shelly1(105), 120: shelly1(111)}) == [approx((660, 120))]


def test_shelly2_counts_watt_hours_through_partial_notifications_and_a_reset():
    messages = {0: shelly2(13.0), 10: notification(apower=4.1), 30: notification(aenergy={"total": 13.05})}
    assert spans("shelly2", messages | {60: shelly2(0.001), 90: shelly2(0.041)}) == [approx((180 + 144, 60))]


@pytest.mark.parametrize("kind", KINDS)
def test_anything_but_a_reading_is_ignored(kind):
    plug = Plug("ann", kind, "p", "")
    odd = ["", "nan", "-1", "[" * 5000, "null", '{"params": 1}', *(tasmota(w)[1] for w in (None, [], -2, 10**400))]
    assert {plug.parse(topic, text.encode()) for topic in plug.topics for text in odd} == {PlugSample()}


def test_the_idle_level_waits_for_the_device_to_settle():
    meter = PlugMeter(Plug("ann", "tasmota", "p", ""))
    meter.active_at = 0
    for now, watts, resting in [
        (1, 9, True),
        (2, 9, True),
        (20, 9, False),
        (30, 2, True),
        (40, 4, True),
        (50, 3, True),
    ]:
        meter.add(PlugSample(watts), now, joined=False, resting=resting)
    assert meter.idle.idle_watts == 3


@pytest.fixture
def fleet(tmp_path):
    program("mosquitto")
    fleet = init(tmp_path / "fleet", ["127.0.0.1"], port=free_port())
    for name in ("ann", "bo"):
        fleet.enrol(fleet.credential(name))
    return fleet


@contextmanager
def mock_plug(fleet, plug):
    """Like a real one, it picks its own client id and leaves a retained will."""
    client = Client(CallbackAPIVersion.VERSION2, "DVES_A1B2C3")
    client.tls_set_context(tls_context(fleet.address))
    client.username_pw_set(plug.username, plug.password)
    client.will_set(plug.writable_topics[-1], "Offline", qos=1, retain=True)
    client.connect("127.0.0.1", fleet.address.port)
    client.loop_start()
    try:
        until(client.is_connected, 10)
        yield client
    finally:
        client.disconnect()
        client.loop_stop()


def test_mistakes_are_refused_and_revoking_a_device_drops_its_plug(fleet):
    first = fleet.plug("ann", "tasmota", "p")
    for arguments, cause in [
        (("cy", "tasmota", "q"), "no device cy"),
        (("bo", "tapo", "q"), "shelly2"),
        (("bo", "tasmota", "#"), "cannot be a plug's topic"),
        (("bo", "tasmota", "q\n"), "cannot be a plug's topic"),
        (("bo", "tasmota", "p"), "powers ann"),
        (("bo", "shelly2", "emo"), "fleet's own topics"),
    ]:
        with pytest.raises(UserError, match=cause):
            fleet.plug(*arguments)
    assert fleet.plug("ann", "shelly1", "p").password == first.password
    fleet.revoke("ann")
    assert not fleet.plugs() and first.username not in (fleet.folder / "passwords").read_text()


def test_the_command(fleet):
    words = "fleet", "plug", "ann", "--fleet", fleet.folder
    assert "--kind and --topic" in refusal(*words)
    output = run(*words, "--kind=shelly2", "--topic=p").stdout
    assert fleet.plugs()[0].password in output
    assert run(*words, "--remove").returncode == 0 and not fleet.plugs()


def test_a_plug_is_confined_to_its_own_topics(fleet):
    plug, _ = fleet.plug("ann", "tasmota", "p"), fleet.plug("bo", "tasmota", "q")
    with fleet_broker(fleet), Link(fleet.address, "a", ["#"]) as aggregator, mock_plug(fleet, plug) as client:
        for topic in ("tele/q/SENSOR", "emo/up/ann", "emo/up/plug@ann", "tele/p/SENSOR"):
            client.publish(topic, "1")
        heard = until(lambda: isinstance(event := aggregator.receive(0.1), Delivery) and event)
        assert heard.topic == "tele/p/SENSOR"


class EnoughError(Exception):
    pass


@pytest.mark.slow
def test_serve_records_what_a_plug_reports(fleet, bundle, data_file, processes, tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "shelly2", replace(KINDS["shelly2"], resolution_s=0))
    monkeypatch.setattr("edgemapo.aggregator.fleet.plug_meters._SETTLE_S", 0)
    monkeypatch.setattr("edgemapo.core.energy_tally.MOST_WATTS", 1e12)  # minutes of readings come in milliseconds
    plug, ticks, clients = fleet.plug("ann", "shelly2", "p"), [], []
    query = "SELECT * FROM energy WHERE source = 'shelly2'"

    def start(name):
        processes.start(*kit_client(enrolled_kit(fleet, name, tmp_path, data_file)))

    def report_power(aggregator):
        """The plug shows 2 W while ann waits for bo. Then it counts 0.02 Wh, or 72 J, at a time."""
        if not clients:
            clients.append(stack.enter_context(mock_plug(fleet, plug)))
        if aggregator.switchboard.exchange:
            ticks.append(None)
            clients[0].publish(*notification(aenergy={"total": 13 + 0.02 * len(ticks)}))
        elif aggregator.switchboard.names("ready") == ["ann"] and len(processes.started) == 1:
            for _ in range(5):
                clients[0].publish(*notification(apower=2.0))
            start("bo")

    def on_tick(aggregator):
        report_power(aggregator)
        if len(sql(tmp_path / "run", query)) >= 3:
            raise EnoughError

    start("ann")
    with ExitStack() as stack, suppress(EnoughError):
        options = {"rounds": 2000, "min_devices": 2, "on_tick": on_tick}
        serve(bundle.path, tmp_path / "run", fleet=fleet.folder, **options)
    rows = sql(tmp_path / "run", query)
    assert len(rows) >= 3
    for row in rows:
        assert (row["device"], row["estimated"], row["joules"]) == ("ann", False, approx(72))
        assert row["stage"] == "training"
        assert row["above_idle_joules"] == approx(72 - 2 * row["metered_s"])
