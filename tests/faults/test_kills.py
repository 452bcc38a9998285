"""kill -9 of each party, in the middle of a round and of a write, and cuts in the middle of a large bundle."""

import os
import random
import shutil
import time
import zipfile

import psutil
import pytest
import torch
from torch import nn

from edgemapo.core.bundle import Bundle
from edgemapo.core.protocol.transfer import CHUNK_BYTES
from edgemapo.export.exporter import export
from support.conversation import Conversation
from support.processes import Trial, until
from support.proxy import Proxy
from support.task import blobs

pytestmark = pytest.mark.slow

# Each round the aggregator then writes a checkpoint, and every fourth a device rewrites its weights.
HEAVY = {"preset": "fedavg", "bits_up": 8, "bits_down": 8, "steps": 1, "rate": 0.01}


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(12, 700), nn.ReLU(), nn.Linear(700, 700), nn.ReLU(), nn.Linear(700, 3))
    return export(model, tmp_path_factory.mktemp("wide") / "wide.bundle", data=blobs(), batch_rows=16)


def kill_while_writing(process, folder, prefix):
    """Freeze it when such a file appears, and kill it only if the file is still there. Returns the file."""
    watched, deadline = psutil.Process(process.pid), time.monotonic() + 90
    while time.monotonic() < deadline:
        for path in (folder / name for name in os.listdir(folder) if name.startswith(prefix)):
            watched.suspend()
            until(lambda: watched.status() == psutil.STATUS_STOPPED)
            if path.exists():
                process.kill()
                process.wait()
                return path
            watched.resume()
        time.sleep(0.0002)
    pytest.fail(f"no write of {prefix} was caught")


def assert_as_if_undisturbed(trial, folder):
    """Up to the first round that lacked a device, the digests are those of a run in which nothing failed."""
    cohorts = trial.look()
    rounds = min((round - 1 for round in cohorts if len(cohorts[round]) < len(trial.names)), default=len(cohorts))
    with Conversation(folder, trial.bundle, trial.names, **trial.settings, rounds=rounds) as talk:
        assert talk.run()["model_digest"] == trial.seen[rounds].hex()
    return rounds


def test_the_aggregator_is_killed_while_it_writes_a_checkpoint(mosquitto, wide, data_file, processes, tmp_path):
    trial = Trial(processes, mosquitto.url, wide, data_file, **HEAVY).start()
    for _ in range(2):
        assert kill_while_writing(trial.aggregator, trial.out, ".checkpoint-").exists()
        trial.serve()
        trial.advance()
    result = trial.finish()
    assert assert_as_if_undisturbed(trial, tmp_path / "calm") == result["rounds"]
    assert "resynchronised" not in result["events"] and not list(trial.out.glob(".*.tmp"))


def test_a_device_is_killed_while_it_writes_weights_and_a_snapshot(mosquitto, wide, data_file, processes, tmp_path):
    trial = Trial(processes, mosquitto.url, wide, data_file, ["ann"], **HEAVY).start()
    card = trial.state("ann")
    torn = kill_while_writing(trial.clients["ann"], card, ".weights-")
    trial.client("ann")
    trial.advance(6)
    assert not torn.exists()
    trial.clients["ann"].kill()
    trial.clients["ann"].wait()
    for path in card.glob("weights-*"):
        path.unlink()
    kill_while_writing(trial.client("ann"), card, "part-weights-")
    trial.client("ann")
    result = trial.advance().finish()
    assert assert_as_if_undisturbed(trial, tmp_path / "calm") == result["rounds"]
    assert "killed, or the power was cut" in (card / "last-crash").read_text()
    assert not list(card.glob("part-*")) and not list(card.glob(".*.tmp"))


def test_the_broker_is_killed_and_forgets_everything(mosquitto, wide, data_file, processes, tmp_path):
    """Updates are larger than a packet here, so the kills also fall between chunks."""
    trial, dice = Trial(processes, mosquitto.url, wide, data_file, **HEAVY).start(), random.Random(0)
    for _ in range(3):
        time.sleep(dice.uniform(0, 0.1))
        mosquitto.kill()
        mosquitto.start()
        trial.advance()
    result = trial.finish()
    assert assert_as_if_undisturbed(trial, tmp_path / "calm") == result["rounds"]


def test_everybody_is_killed_at_seeded_moments(mosquitto, wide, data_file, processes):
    trial, dice = Trial(processes, mosquitto.url, wide, data_file, **HEAVY).start(), random.Random(1)
    for victims in (["ann"], ["aggregator", "bo"], ["broker", "ann"], ["aggregator", "broker", "ann", "bo"]):
        time.sleep(dice.uniform(0, 0.3))
        running = {"broker": mosquitto.process, "aggregator": trial.aggregator, **trial.clients}
        for victim in victims:
            running[victim].kill()
            running[victim].wait()
        trial.look()
        for victim in sorted(victims, key=lambda victim: victim != "broker"):
            {"broker": mosquitto.start, "aggregator": trial.serve}.get(victim, lambda name=victim: trial.client(name))()
        trial.advance()
    trial.finish()


def test_a_100_mb_bundle_resumes_after_a_cut_and_after_kills(mosquitto, wide, data_file, processes, tmp_path):
    """Random bytes make up the size: they travel as weights would, and take no time to export."""
    with zipfile.ZipFile(path := shutil.copyfile(wide.path, tmp_path / "large.bundle"), "a") as archive:
        archive.writestr("ballast", random.Random(0).randbytes(100_000_000))
    size, trial = path.stat().st_size, Trial(processes, mosquitto.url, Bundle(path), data_file, ["ann"])

    def kill_at(share, process):
        """Kill `process` once that share of the bundle has gone down."""
        proxy.on_down = lambda: proxy.bytes["down"] > share * size and process.kill()
        assert process.wait(120) == -9
        proxy.on_down = lambda: None
        assert not list(trial.state("ann").glob("bundle-*"))

    with Proxy(mosquitto.port, cut_after_down=size // 10) as proxy:
        url = f"mqtt://127.0.0.1:{proxy.port}"
        trial.serve(2)
        kill_at(0.25, trial.client("ann", broker=url))
        assert proxy.connections == 2
        trial.client("ann", broker=url)
        kill_at(0.5, trial.aggregator)
        assert trial.serve(2).wait(200) == 0
        trial.check(2)
        assert "damaged" not in (trial.state("ann") / "client.log").read_text()
        assert size < proxy.bytes["down"] < size + 3 * 5 * CHUNK_BYTES  # each break costs at most the chunks under way
