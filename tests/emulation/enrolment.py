"""The user's side of both tests: make a fleet, flash one device, and see it finish a run."""

from edgemapo.aggregator.report import report
from support.processes import run

NAME = "ann"


def flash_new_fleet(fleet, host, target, data, *options):
    """Outside the sandbox, since the first flash downloads wheels."""
    for command in (
        ("fleet", "init", fleet, "--host", host),
        ("flash", target, "--fleet", fleet, "--name", NAME, "--data", data, *options),
    ):
        result = run(*command)
        assert result.returncode == 0, result.stderr


def assert_trained_alike(out, rounds):
    result = report(out)
    device = result["devices"][NAME]
    assert result["finished"] and result["rounds"] == device["round"] == device["updates"] == rounds
    assert device["model_digest"] == result["model_digest"]
    assert device["accuracy"] > 0.8
    assert not result["events"], result["events"]
