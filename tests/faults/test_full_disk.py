"""A disk that is really full: a small tmpfs, in user and mount namespaces of the test's own."""

import errno
import os
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

from edgemapo.aggregator.brokers.embedded import free_port
from edgemapo.aggregator.fleet import init
from edgemapo.aggregator.fleet_status import logs, status
from edgemapo.core.notices.catalogue import megabytes
from edgemapo.edge_client.predict import current_model
from edgemapo.export.exporter import export
from support.processes import Trial, program, until
from support.proxy import Proxy
from support.task import blobs

pytestmark = pytest.mark.slow


class Disk:
    """Commands that begin with `enter` find it at `folder`. The test finds it at `view`."""

    def __init__(self, processes):
        self.folder = processes.folder / "disk"
        self.folder.mkdir()
        script = '"$0" -t tmpfs -o size=16m tmpfs "$1" && exec sleep infinity'
        unshare = [program("unshare"), "--user", "--map-root-user", "--mount"]
        holder = processes.spawn([*unshare, "sh", "-c", script, program("mount"), self.folder])
        proc = Path(f"/proc/{holder.pid}")
        until(lambda: holder.poll() is not None or (proc / "comm").read_text() == "sleep\n")
        assert holder.poll() is None, holder.log.read_text()
        self.enter = [program("nsenter"), f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        self.view = proc / "root" / self.folder.relative_to("/")
        assert shutil.disk_usage(self.view).total == 16 << 20

    def fill(self):
        with (self.view / "filler").open("ab", buffering=0) as file, pytest.raises(OSError) as error:
            while True:
                file.write(bytes(1 << 20))
        assert error.value.errno == errno.ENOSPC

    def free(self, size=None):
        filler = self.view / "filler"
        os.truncate(filler, filler.stat().st_size - size if size else 0)


@pytest.fixture
def disk(processes):
    return Disk(processes)


@pytest.fixture
def trial(processes, bundle, data_file, tmp_path):
    """One device of a fleet, whose status says why it sits out."""
    program("mosquitto")
    return Trial(processes, init(tmp_path / "fleet", ["127.0.0.1"], port=free_port()), bundle, data_file, ["ann"])


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Its weights take 2 MB."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(12, 32_000), nn.ReLU(), nn.Linear(32_000, 3))
    return export(model, tmp_path_factory.mktemp("wide") / "wide.bundle", data=blobs(), batch_rows=16)


def start_on(disk, trial, **options):
    return trial.client("ann", state=disk.folder / "state", enter=disk.enter, **options)


def reason(trial):
    return status(trial.carrier.folder)["ann"]["reason"]


def test_a_device_waits_for_room_for_the_bundle_then_trains_on_with_a_full_card(disk, trial):
    disk.fill()
    client, card = start_on(disk, trial), disk.view / "state"
    trial.serve()
    assert "no room for a download of 0.1 MB. Free 0.1 MB in" in until(lambda: reason(trial), 60)
    until(lambda: "no room" in logs(trial.carrier.folder, "ann"))  # though the card took no line of it
    assert not (card / "client.log").read_text()
    disk.free()
    trial.advance()

    until(lambda: disk.fill() or "Cannot store the model" in client.log.read_text())
    trial.advance(20).finish(cards=[])
    assert client.log.read_text().count("Cannot store the model") == 1
    assert current_model(card).round < len(trial.seen)
    disk.free()
    until(lambda: current_model(card).round == len(trial.seen))  # with no further round to prompt it
    assert "resynchronised" not in trial.check(len(trial.seen), cards=[card])["events"]
    until(lambda: f"stored again, from round {len(trial.seen)}." in (card / "client.log").read_text())
    assert (card / "client.log").read_text().count("Sitting out") == 1 and "Logging error" not in client.log.read_text()


def test_a_device_waits_for_room_for_a_snapshot(disk, trial):
    trial.settings["preset"] = "fedavg"
    trial.serve()
    client, card = start_on(disk, trial), disk.view / "state"
    trial.advance(5)  # the log no longer reaches back to the bundle's weights
    client.terminate()
    client.wait()
    for path in [*card.glob("weights-*"), *card.glob("entries-*")]:
        path.unlink()
    disk.fill()
    client = start_on(disk, trial)
    assert "no room for a download" in until(lambda: reason(trial), 60)
    disk.free()
    trial.advance().finish(cards=[card])
    assert client.log.read_text().count("Sitting out") == 1


def test_a_card_fills_during_a_download_and_later_gives_up_a_model_for_the_next(
    disk, mosquitto, wide, bundle, data_file, processes, tmp_path
):
    trial, card = Trial(processes, mosquitto.url, wide, data_file, ["ann"], steps=1), disk.view / "state"
    size = wide.path.stat().st_size

    def fill_midway():
        if proxy.bytes["down"] > size / 2:
            proxy.on_down = lambda: None
            disk.fill()

    with Proxy(mosquitto.port) as proxy:
        proxy.on_down = fill_midway
        trial.serve(2)
        client = start_on(disk, trial, broker=f"mqtt://127.0.0.1:{proxy.port}")
        until(lambda: f"Cannot store the bundle, {megabytes(size)}: No space left" in client.log.read_text(), 60)
        disk.free()
        assert trial.aggregator.wait(90) == 0
        assert trial.check(2, cards=[card])["bytes_down"] < 2 * size  # it was not sent twice
        disk.fill()
        trial.bundle, trial.out, trial.seen = bundle, tmp_path / "next", {}
        assert trial.serve(2).wait(90) == 0
        trial.check(2, cards=[card])
    assert len(list(card.glob("bundle-*"))) == 1


@pytest.mark.parametrize("failing", ["run.sqlite", "checkpoint-3.f32"])
def test_the_aggregator_stops_with_one_line_and_resumes(
    failing, disk, mosquitto, bundle, wide, data_file, processes, tmp_path
):
    if failing == "run.sqlite":
        trial, room = Trial(processes, mosquitto.url, bundle, data_file), 1_000_000
    else:  # room for the bundle and two checkpoints
        trial = Trial(processes, mosquitto.url, wide, data_file, preset="fedavg", steps=1, rate=1e-4)
        room = wide.path.stat().st_size + int(2.8 * 4 * wide.manifest.weight_count)
    trial.out = disk.folder / "run"
    for name in trial.names:
        trial.client(name)
    disk.fill()
    disk.free(room)
    assert trial.serve(enter=disk.enter).wait(90) == 1
    last_line = trial.aggregator.log.read_text().splitlines()[-1]
    assert last_line.startswith("error: ") and str(trial.out / failing) in last_line and "free space" in last_line
    # SQLite would resolve `view` to the empty folder beneath the mount, so the test reads copies.
    rounds = len(trial.look(shutil.copytree(disk.view / "run", tmp_path / "stopped")))
    assert 0 < max(current_model(trial.state(name)).round for name in trial.names) <= rounds
    disk.free()
    assert trial.serve(rounds + 2, enter=disk.enter).wait(90) == 0
    result = trial.check(rounds + 2, shutil.copytree(disk.view / "run", tmp_path / "ended"))
    assert "resynchronised" not in result["events"]
