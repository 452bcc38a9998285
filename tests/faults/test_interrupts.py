"""Ctrl-C, as a terminal sends it: SIGINT to the whole process group."""

import os
import signal

import psutil
import pytest

from edgemapo.aggregator.brokers.embedded import free_port
from edgemapo.aggregator.fleet import init
from edgemapo.aggregator.report import report
from support.brokers import listening
from support.conversation import digests
from support.processes import Trial, program, progress, until

pytestmark = pytest.mark.slow

# Tests that run in a shell's background would pass on its deafness to SIGINT.
FOREGROUND = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}


def ctrl_c(process):
    """Returns the names of its descendants, none of which may outlive it."""
    descendants = psutil.Process(process.pid).children(recursive=True)
    names = [each.name() for each in descendants]
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(60) == 130 and "Traceback" not in process.log.read_text()
    assert not [each for each in descendants if each.is_running()]
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)
    return names


def test_serve_with_a_fleet_and_a_client(bundle, data_file, processes, tmp_path):
    program("mosquitto")
    fleet = init(tmp_path / "fleet", ["127.0.0.1"], port=free_port())
    trial = Trial(processes, fleet, bundle, data_file)
    for name in trial.names:
        trial.client(name, **FOREGROUND)
    trial.serve(**FOREGROUND)
    trial.advance()
    ctrl_c(trial.clients["ann"])
    trial.advance(names=["bo"])
    assert "mosquitto" in ctrl_c(trial.aggregator) and not listening(fleet.address.port)
    trial.client("ann")
    assert not {"late", "resynchronised"} & trial.finish()["events"].keys()
    assert not (trial.state("ann") / "last-crash").exists()


def test_the_demo(processes, tmp_path):
    out, command = tmp_path / "run", ["demo", "--out", tmp_path / "run", "--dashboard-port", free_port()]
    demo = processes.start(*command, "--rounds=100000", **FOREGROUND)
    seen = until(lambda: (result := progress(out))["rounds"] >= 3 and result, 120)
    assert len(ctrl_c(demo)) >= 10
    trial = Trial(processes, None, None, None, [])
    rounds = len(trial.look()) + 2
    assert rounds >= seen["rounds"] + 2 and trial.seen[seen["rounds"]].hex() == seen["model_digest"]
    assert processes.start(*command, f"--rounds={rounds}").wait(120) == 0
    result = trial.check(rounds, cards=list(out.glob("devices/*/state")))
    assert digests(report(out)) == {result["model_digest"]} and len(result["devices"]) == 10
    assert not list(out.glob("devices/*/state/last-crash"))
