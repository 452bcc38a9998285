"""The meters against measurements that share no code with them."""

import dataclasses
import itertools
import mmap
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from edgemapo.aggregator.brokers.embedded import free_port
from edgemapo.aggregator.fleet import init
from edgemapo.aggregator.serve import serve
from edgemapo.core.mqtt.link import Traffic
from edgemapo.core.protocol import messages
from edgemapo.core.protocol.messages import Energy, EnergySource, Proof, Span, Stamp, Usage
from edgemapo.edge_client.meters.energy import Integrator, Reading
from edgemapo.edge_client.meters.gauges.gauge import Gauge
from edgemapo.edge_client.meters.meter import Meter
from edgemapo.export.exporter import export
from support.databases import sql
from support.fleets import enrolled_kit, kit_client
from support.processes import until
from support.proxy import Proxy


@pytest.mark.parametrize("waiting", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_bytes_match_a_proxy_on_the_socket(waiting, mosquitto, bundle, data_file, processes, tmp_path):
    with Proxy(mosquitto.port) as proxy:
        client = processes.client(f"mqtt://127.0.0.1:{proxy.port}", "ann", data_file, "--once")
        if waiting:  # the aggregator misses its greeting, and first hears it ask for the bundle
            until(lambda: proxy.bytes["down"])
        device = serve(bundle.path, tmp_path / "run", broker=mosquitto.url, rounds=200, min_devices=1)["devices"]["ann"]
        client.wait(10)
    assert device["bytes_up"] == pytest.approx(proxy.bytes["up"], rel=0.01)
    assert device["bytes_down"] == pytest.approx(proxy.bytes["down"], rel=0.01)
    (row,) = sql(tmp_path / "run", "SELECT * FROM answers WHERE round = 5")
    assert 0 < row["catch_up_bytes"] < row["bytes_down"] and row["swap_kib"] is not None
    assert all(row[f"{span}_{what}"] > 0 for span in ("catch_up", "work", "transfer") for what in ("wall_us", "cpu_us"))


@pytest.mark.slow
def test_a_client_that_restarts_keeps_its_download_in_the_count(mosquitto, bundle, data_file, processes, tmp_path):
    """ann is killed once she has the bundle and before her first answer, since the run is waiting for bo."""

    def restart_ann(aggregator):
        if aggregator.switchboard.names("ready") and len(clients) == 1:
            clients[0].kill()
            clients[0].wait()
            clients.append(processes.client(url, "ann", data_file, "--once"))
            first_boot.append(aggregator.switchboard.members["ann"].account.boot)
        elif len(clients) == 2 and aggregator.switchboard.members["ann"].account.boot not in first_boot:
            clients.append(processes.client(mosquitto.url, "bo", data_file, "--once"))

    with Proxy(mosquitto.port) as proxy:
        url, first_boot = f"mqtt://127.0.0.1:{proxy.port}", []
        clients = [processes.client(url, "ann", data_file, "--once")]
        settings = {"rounds": 200, "min_devices": 2, "on_tick": restart_ann}
        ann = serve(bundle.path, tmp_path / "run", broker=mosquitto.url, **settings)["devices"]["ann"]
        clients[1].wait(10)
    assert (ann["bytes_up"], ann["bytes_down"]) == pytest.approx((proxy.bytes["up"], proxy.bytes["down"]), rel=0.01)
    assert 0 < ann["stages"]["setup"]["bytes_down"] - bundle.path.stat().st_size < 1000


def test_tls_adds_22_bytes_a_packet_and_a_handshake(mosquitto, bundle, data_file, processes, tmp_path):
    fleet = init(tmp_path / "fleet", ["127.0.0.1"], port=free_port())
    kit = enrolled_kit(fleet, "ann", tmp_path, data_file)
    with Proxy(fleet.address.port) as proxy:
        (kit / "credential.json").write_text(dataclasses.replace(fleet.credential("ann"), port=proxy.port).to_json())
        client = processes.start(*kit_client(kit, "--once"))
        settings = {"rounds": 200, "min_devices": 1, "evaluate_every": 0}
        device = serve(bundle.path, tmp_path / "run", fleet=fleet.folder, **settings)["devices"]["ann"]
        client.wait(10)
    for direction in ("up", "down"):
        assert 0 < proxy.bytes[direction] - device[f"bytes_{direction}"] - 22 * 200 < 3000


def test_peak_rss_matches_a_probe_outside_the_process(mosquitto, processes, tmp_path):
    bundle, peak = export("cnn-1.7m", tmp_path / "b", sweep=[]), [0]
    np.savez(tmp_path / "d.npz", x=np.ones((80, 28, 28), np.uint8), y=np.arange(80) % 10)
    client = processes.client(mosquitto.url, "ann", tmp_path / "d.npz", "--once")

    def probe():
        while client.poll() is None:
            peak[0] = max(peak[0], int(Path(f"/proc/{client.pid}/statm").read_text().split()[1]) * mmap.PAGESIZE)
            time.sleep(0.0005)

    (thread := threading.Thread(target=probe)).start()
    device = serve(bundle.path, tmp_path / "run", broker=mosquitto.url, rounds=3, min_devices=1)["devices"]["ann"]
    thread.join()
    assert device["peak_rss_bytes"] == pytest.approx(peak[0], rel=0.03)


def test_a_brief_allocation_shows_in_its_own_span_only():
    with closing(Meter(Traffic())) as meter:
        meter.usage()
        meter.switch("work")
        with mmap.mmap(-1, 64 << 20) as block:
            block[::4096] = bytes(len(block) // 4096)
        during = meter.usage()
        meter.switch("work")
        after = meter.usage()
    assert during.work.peak_rss_kib - after.work.peak_rss_kib == pytest.approx(64 << 10, rel=0.03)
    assert during.transfer.peak_rss_kib == pytest.approx(after.work.peak_rss_kib, abs=2 << 10)


class FiveWatts:
    resolution_s, idle_watts = 0.2, 2.0

    def reading(self):
        return Reading(5 * (now := time.perf_counter()), now)


def test_joules_are_given_only_where_the_meter_resolves_them():
    with closing(Meter(Traffic(), FiveWatts())) as meter:
        meter.switch("work")
        brief = meter.usage()
        meter.switch("work")
        time.sleep(0.25)
        long = meter.usage()
    assert brief.energy is None and brief.work.millijoules is None and long.transfer.millijoules is None
    assert long.work.millijoules == pytest.approx(5 * long.work.wall_us / 1000, rel=0.01)
    assert long.energy.millijoules >= long.work.millijoules - 1 and long.energy.idle_milliwatts == 2000


def test_a_brief_piece_does_not_hide_the_energy_of_a_long_wait():
    with closing(Meter(Traffic(), FiveWatts())) as meter:
        meter.switch("setup")
        meter.switch("transfer")
        time.sleep(0.3)
        usage = meter.usage()
    assert usage.setup.millijoules is None
    assert usage.transfer.millijoules == pytest.approx(5 * usage.transfer.wall_us / 1000, rel=0.01)


def test_work_in_another_process_is_not_taken_for_rest():
    for is_working, idle_watts in ((True, None), (False, 9)):
        gauge = Gauge(EnergySource("meter", "the board"), lambda: [9.0], period_s=1, resolution_s=1)
        integrator = Integrator(gauge, clock=itertools.count().__next__, cpu_clock=lambda: 0)
        for _ in range(10):
            integrator.sample(is_working=is_working)
        assert integrator.tally.idle_watts == idle_watts


def test_telemetry_stays_under_100_bytes_with_every_sensor():
    span = Span(wall_us=600_000_000, cpu_us=600_000_000, peak_rss_kib=8 << 20, millijoules=5_000_000)
    usage = Usage(4 * 10**9, 4 * 10**9, 10**8, span, span, span, 60_000, 85, 0xF000F, Energy(10**7, 10**6, 9000))
    bare, full = (len(messages.encode(Proof(Stamp(1, 0, 0, 3), each, b""))) for each in (Usage(0, 0), usage))
    assert full - bare < 100
