import json
import os
import socket
import time

import pytest

from benchmarks.slow_link.proxy import Links, Shape
from edgemapo.core.bundle import Bundle
from edgemapo.simulation.smartwatch import BUNDLE
from support.processes import program, until

BYTES_PER_S, DELAY_S = 100_000, 0.05


@pytest.fixture
def link():
    """Links that are not yet open, and the server behind them."""
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        Links(server.getsockname()[1], 2, Shape(8 * BYTES_PER_S, DELAY_S)).running() as links,
    ):
        yield links, server


def carried(payload, source, sink):
    """How long `payload` takes to arrive whole."""
    start = time.monotonic()
    source.sendall(payload)
    assert sink.recv(len(payload), socket.MSG_WAITALL) == payload
    return time.monotonic() - start


def test_each_direction_has_the_rate_and_the_delay(link):
    links, server = link
    links.open()
    used, idle = links.proxies
    with socket.create_connection(("127.0.0.1", used.port)) as near, server.accept()[0] as far:
        for ends, size in (((near, far), 20_000), ((far, near), 30_000)):
            assert carried(b"x", *ends) >= DELAY_S
            assert carried(os.urandom(size), *ends) >= DELAY_S + size / BYTES_PER_S
        far.close()
        assert near.recv(1) == b""
    counted = [lane.bytes_by(time.monotonic()) for lane in (used.up, used.down, idle.up)]
    assert counted == [20_001, 30_001, 0]


def test_nothing_passes_until_the_links_open(link):
    links, server = link
    with socket.create_connection(("127.0.0.1", links.proxies[0].port)) as near:
        near.sendall(b"early")
        until(lambda: links.proxies[0].knocked)
        server.settimeout(6 * DELAY_S)
        with pytest.raises(TimeoutError):
            server.accept()
        server.settimeout(None)
        opened_at = links.open()
        with server.accept()[0] as far:
            assert far.recv(5) == b"early"
        assert time.monotonic() - opened_at >= 3 * DELAY_S  # a handshake, and one way


def test_a_second_connection_shares_the_rate(link):
    links, server = link
    links.open()
    address, payload = ("127.0.0.1", links.proxies[0].port), bytes(20_000)
    with socket.create_connection(address) as first, socket.create_connection(address) as second:
        far_ends, start = [server.accept()[0] for _ in range(2)], time.monotonic()
        for far in far_ends:
            with far:
                far.sendall(payload)
        assert [near.recv(len(payload), socket.MSG_WAITALL) for near in (first, second)] == [payload] * 2
        assert time.monotonic() - start >= 2 * len(payload) / BYTES_PER_S


@pytest.mark.slow
def test_both_sides_cross_the_link_and_a_miss_fails(run_benchmark):
    """Flower needs a round or two for so low an accuracy, and we need the bundle first, so the goal is missed."""
    program("mosquitto")
    options = [
        "--devices",
        "2",
        "--seeds",
        "0",
        "--accuracy",
        "0.4",
        "--kbit-per-s",
        "2000",
        "--only-defaults",
        "--any-torch",
        "--json",
    ]
    result = run_benchmark("slow_link", *options)
    assert result.returncode == 1 and result.stdout, result.stderr
    found = json.loads(result.stdout)
    (flower,), (ours,) = found["runs"].values()
    models_bytes = flower["rounds"] * 4 * Bundle(BUNDLE).manifest.weight_count
    assert [flower["bytes_up"], flower["bytes_down"]] == pytest.approx([models_bytes] * 2, rel=0.02)
    assert flower["time_s"] > 2 * models_bytes / 250_000
    assert ours["bytes_down"] > BUNDLE.stat().st_size and ours["first_round_s"] > BUNDLE.stat().st_size / 250_000
    assert min(flower["accuracy"], ours["accuracy"]) >= 0.4
    assert [(each["value"], each["met"]) for each in found["ratios"]] == [(flower["time_s"] / ours["time_s"], False)]
