"""Parties that do not belong together: two of one name, two aggregators, another model, another protocol."""

import shutil
import sys

import pytest
import torch
from torch import nn

from edgemapo.aggregator.brokers.embedded import free_port
from edgemapo.aggregator.fleet import init
from edgemapo.aggregator.fleet_status import status
from edgemapo.export.exporter import export
from support.processes import Trial, program, progress, refusal, run, until
from support.proxy import Proxy
from support.task import blobs

pytestmark = pytest.mark.slow

LATER_PROTOCOL = (
    "from edgemapo.core.protocol import messages as m; m.PROTOCOL += 1; from edgemapo.cli.main import main; main()"
)


def test_two_devices_with_one_name(mosquitto, bundle, data_file, processes, tmp_path):
    trial = Trial(processes, mosquitto.url, bundle, data_file)
    with Proxy(mosquitto.port) as proxy:
        url = f"mqtt://127.0.0.1:{proxy.port}"
        trial.serve()
        trial.client("bo")
        first = trial.client("ann", broker=url)
        trial.advance()
        assert "Another client is using" in refusal(*first.args[4:])
        second = trial.client("ann", broker=url, state=tmp_path / "twin")
        until(lambda: "name shared" in progress(trial.out)["events"], 60)
        until(lambda: "another client use the name ann" in first.log.read_text() + second.log.read_text(), 60)
        trial.advance()
        first.terminate()
        first.wait()
        result = trial.advance().finish(cards=[tmp_path / "twin", trial.state("bo")])
        for way in ("up", "down"):  # the twin that was ended cannot say whether the last message reached it
            assert result["devices"]["ann"][f"bytes_{way}"] == pytest.approx(proxy.bytes[way], rel=0.02)
        trial.client("ann", broker=url)
        assert trial.serve(result["rounds"] + 100).wait(120) == 0  # a run also ends while the two take turns
        assert len(trial.look()) == result["rounds"] + 100


def test_a_second_aggregator_is_refused_and_an_older_copy_can_take_over(
    mosquitto, bundle, data_file, processes, tmp_path
):
    trial = Trial(processes, mosquitto.url, bundle, data_file).start()
    trial.stop()
    trial.look()
    copy, copied = shutil.copytree(trial.out, tmp_path / "copy"), trial.seen
    trial.serve()
    trial.advance()
    for out in (trial.out, copy):
        second = run(*trial.command(out=out))
        assert second.returncode == 1 and second.stderr.splitlines()[-1].startswith("error: Another aggregator")
        trial.advance()
    assert progress(copy)["rounds"] == len(copied)
    trial.finish()
    trial.out, trial.seen = copy, copied
    assert "late" not in trial.finish()["events"]


def test_running_devices_take_up_a_new_run_of_another_model(mosquitto, bundle, data_file, processes, tmp_path):
    torch.manual_seed(0)
    other = export(nn.Sequential(nn.Linear(12, 3)), tmp_path / "other.bundle", data=blobs(), batch_rows=16)
    trial = Trial(processes, mosquitto.url, bundle, data_file).start()
    trial.aggregator.kill()
    trial.aggregator.wait()
    first_run = trial.bundle, trial.out, trial.seen
    trial.bundle = other
    assert "holds a run of another bundle" in refusal(*trial.command())
    trial.out, trial.seen = tmp_path / "next", {}
    assert trial.serve(5).wait(90) == 0
    assert trial.check(5)["parameters"] == 39
    assert [path.read_bytes() for path in trial.state("ann").glob("bundle-*")] == [other.path.read_bytes()]
    trial.bundle, trial.out, trial.seen = first_run
    trial.finish()


def test_a_device_of_another_protocol_is_told_and_the_rest_go_on(bundle, data_file, processes, tmp_path):
    program("mosquitto")
    fleet = init(tmp_path / "fleet", ["127.0.0.1"], port=free_port())
    trial = Trial(processes, fleet, bundle, data_file, ["ann"]).start()
    stranger = trial.client("bo", edgemapo=[sys.executable, "-P", "-c", LATER_PROTOCOL])
    until(lambda: status(fleet.folder)["bo"]["state"] == "incompatible", 60)
    assert "protocol 2, not 1" in status(fleet.folder)["bo"]["reason"]
    assert "incompatible" in run("fleet", "status", "--fleet", fleet.folder).stdout
    until(lambda: "protocol 1, not 2" in stranger.log.read_text())
    assert trial.advance().finish()["events"]["refused version"]
    assert (trial.state("bo") / "client.log").read_text().count("protocol 1, not 2") == 1
    stranger.terminate()
    stranger.wait()
    trial.client("bo")
    trial.names, trial.settings["min_devices"] = ["ann", "bo"], 2
    trial.finish()
