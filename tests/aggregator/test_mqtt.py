"""Real processes, through real brokers."""

import signal
import time

import numpy as np
import pytest

from edgemapo.aggregator.brokers.embedded import free_port
from edgemapo.aggregator.report import report
from edgemapo.aggregator.serve import serve
from edgemapo.aggregator.store.database import read_run
from edgemapo.core.mqtt.address import Address
from edgemapo.core.mqtt.link import Link
from edgemapo.export.exporter import export
from edgemapo.simulation.simulator import simulate
from support.conversation import digests
from support.hooks import each_round
from support.processes import progress, refusal, until
from support.task import NAMES


def test_simulate_agrees_with_mqtt(broker, bundle, data_file, processes, tmp_path):
    settings = {"rounds": 25, "per_round": 2, "seed": 5, "min_devices": 4}
    clients = [processes.client(broker, name, data_file, "--once") for name in NAMES]
    real = serve(bundle.path, tmp_path / "real", broker=broker, **settings)
    simulated = simulate(bundle.path, data_file, tmp_path / "simulated", **settings)
    assert [client.wait(10) for client in clients] == [0] * 4
    assert digests(real) == {simulated["model_digest"]}
    assert real["accuracy"] == simulated["accuracy"] > 0.8
    for name, device in real["devices"].items():
        assert device["bytes_down"] == pytest.approx(simulated["devices"][name]["bytes_down"], rel=0.05)
        assert device["peak_rss_bytes"] > 30e6 and device["cpu_s"] > 0 and device["energy_joules"] is None


def test_late_killed_and_frozen_devices(broker, bundle, data_file, processes, tmp_path):
    clients = {name: processes.client(broker, name, data_file) for name in NAMES[:3]}

    def ready(aggregator, name):
        return name in aggregator.switchboard.names("ready")

    def watch(aggregator):
        round = aggregator.history.round
        if round == 3:
            clients["ann"].kill()
            clients["bo"].send_signal(signal.SIGSTOP)
        if round == 6:
            assert not ready(aggregator, "ann") and not ready(aggregator, "bo")
            clients["bo"].send_signal(signal.SIGCONT)
            for name in ("ann", "di"):
                processes.client(broker, name, data_file)
        if round >= 6 and not all(ready(aggregator, name) for name in NAMES):
            time.sleep(0.1)  # or the run would be over before they had started

    settings = {"rounds": 200, "min_devices": 3, "deadline_s": 2, "evaluate_every": 0}
    result = serve(bundle.path, tmp_path / "run", broker=broker, on_tick=each_round(watch), **settings)
    assert digests(result) == {result["model_digest"]}
    assert all(0 < result["devices"][name]["updates"] < 200 for name in ("ann", "bo", "di"))
    assert result["events"]["late"] >= 1


def test_kill_9_of_the_aggregator_loses_no_round(bundle, data_file, processes, tmp_path):
    port, out = free_port(), tmp_path / "run"
    command = ["serve", bundle.path, "--out", out, "--port", port, "--rounds=300", "--min-devices=4"]
    for name in NAMES:
        processes.client(f"mqtt://127.0.0.1:{port}", name, data_file)
    seen = {}
    for goal in (20, 120):
        aggregator = processes.start(*command)
        result = until(lambda goal=goal: (result := progress(out))["rounds"] >= goal and result)
        aggregator.kill()
        aggregator.wait()
        seen[result["rounds"]] = result["model_digest"]
        assert result["rounds"] <= report(out)["rounds"] < 300
    assert processes.start(*command).wait(60) == 0
    with read_run(out) as store:
        assert seen.items() <= {record.round: record.digest.hex() for record in store.rounds.records()}.items()
    assert digests(report(out)) == {simulate(bundle.path, data_file, tmp_path / "sim", rounds=300)["model_digest"]}


def test_fedavg_sends_models_larger_than_a_packet(broker, processes, tmp_path):
    bundle, random = export("mlp-200k", tmp_path / "mlp.bundle"), np.random.default_rng(0)
    np.savez(tmp_path / "d.npz", x=random.integers(256, size=(50, 28, 28), dtype=np.uint8), y=np.arange(50) % 10)
    for name in NAMES[:2]:
        processes.client(broker, name, tmp_path / "d.npz")
    result = serve(bundle.path, tmp_path / "run", broker=broker, preset="fedavg", rounds=3, min_devices=2)
    assert digests(result) == {result["model_digest"]} and not result["events"]
    device = result["devices"]["ann"]
    assert device["bytes_up"] == pytest.approx(device["fedavg_bytes_each_way"], rel=0.01)


def test_rubbish_on_the_wire_is_counted(mosquitto, bundle, data_file, processes, tmp_path):
    processes.client(mosquitto.url, "ann", data_file)
    with Link(Address.from_url(mosquitto.url), "other", ["unused"]) as link:

        def litter(_):
            link.publish("emo/up/ann", b"")
            link.publish("emo/down/ann", b"\xff")

        result = serve(bundle.path, tmp_path / "run", broker=mosquitto.url, on_round=litter, rounds=9, min_devices=1)
    assert result["events"]["refused malformed"] >= 5 and digests(result) == {result["model_digest"]}


def test_an_unreachable_broker_gets_one_message(bundle, data_file, tmp_path):
    url = f"mqtt://127.0.0.1:{free_port()}"
    client = ["client", "--name=ann", "--data", data_file, "--state", tmp_path / "state", "--wait-s=0.5"]
    assert f"broker at {url}: Connection refused" in refusal(*client, "--broker", url)
    assert url in refusal("serve", bundle.path, "--out", tmp_path / "run", "--broker", url)


def test_data_that_does_not_fit_the_bundle_gets_one_message(mosquitto, bundle, processes, tmp_path):
    np.savez(tmp_path / "d.npz", x=np.zeros((9, 5)), y=np.zeros(9))
    processes.start("serve", bundle.path, "--out", tmp_path / "run", "--broker", mosquitto.url)
    client = ["client", "--name=ann", "--state", tmp_path / "state", "--broker", mosquitto.url]
    assert "the model takes (12,)" in refusal(*client, "--data", tmp_path / "d.npz")
    assert "no data file" in refusal(*client, "--data", tmp_path / "none.npz")
