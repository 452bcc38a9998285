"""Real edgemapo processes, all ended when the test is."""

import os
import shutil
import subprocess
import sys
import time

import pytest

from edgemapo.aggregator.report import report
from edgemapo.core.errors import UserError

EDGEMAPO = [sys.executable, "-P", "-m", "edgemapo.cli"]


def program(name):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin:/opt/homebrew/sbin")
    return path or pytest.skip(f"{name} is not installed; .ci/packages lists what the tests use")


def run(*arguments, **options):
    return subprocess.run([*EDGEMAPO, *map(str, arguments)], capture_output=True, text=True, timeout=200, **options)


def refusal(*arguments, **options):
    """The one line with which a command fails."""
    result = run(*arguments, **options)
    assert result.returncode == 1 and not result.stdout, result
    (line,) = result.stderr.splitlines()
    assert line.startswith("error: ")
    return line


def until(condition, timeout_s=30):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def progress(folder):
    try:
        return report(folder)
    except UserError:
        return {"rounds": 0, "devices": {}, "events": {}}


class Processes:
    def __init__(self, folder):
        self.folder, self.started = folder, []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.started:
            process.terminate()
        for process in self.started:
            try:
                process.wait(5)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
            print(f"--- {process.args}\n{process.log.read_text(errors='replace')[-3000:]}")

    def spawn(self, command, **options):
        log = self.folder / f"process-{len(self.started)}.log"
        with log.open("wb") as file:
            process = subprocess.Popen(
                list(map(str, command)), stdin=subprocess.DEVNULL, stdout=file, stderr=file, **options
            )
        process.log = log
        self.started.append(process)
        return process

    def start(self, *arguments, **options):
        return self.spawn([*EDGEMAPO, *arguments], **options)

    def client(self, broker, name, data, *options):
        state = self.folder / f"state-{name}"
        return self.start(
            "client",
            "--broker",
            broker,
            "--name",
            name,
            "--data",
            data,
            "--state",
            state,
            "--wait-s=30",
            *options,
        )
