"""Real edgemapo processes, all ended when the test is."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from edgemapo.aggregator.report import report
from edgemapo.aggregator.store.database import read_run
from edgemapo.core.errors import UserError
from edgemapo.core.method.replay import digest
from edgemapo.core.protocol.messages import Phase
from edgemapo.edge_client.predict import current_model
from support.fleets import enrolled_kit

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


class Trial:
    """A run of real processes that goes on until `finish`. Each look at it checks that no committed round is lost.

    `carrier` is a broker's URL or a fleet. `enter` is a prefix for a command, and `options` are Popen's.
    """

    def __init__(self, processes, carrier, bundle, data, names=("ann", "bo"), **settings):
        self.processes, self.carrier, self.bundle, self.data, self.names = processes, carrier, bundle, data, names
        # The schedule must not depend on the number of rounds, and a busy machine must make nobody late.
        self.settings = {"min_devices": len(names), "schedule": "constant", "grace_s": 60, **settings}
        self.out, self.seen, self.clients = processes.folder / "run", {}, {}

    def start(self):
        self.serve()
        for name in self.names:
            self.client(name)
        return self.advance()

    def command(self, rounds=10**6, out=None):
        carrier = f"--broker={self.carrier}" if isinstance(self.carrier, str) else f"--fleet={self.carrier.folder}"
        settings = [f"--{name.replace('_', '-')}={value}" for name, value in self.settings.items()]
        where = [f"--out={out or self.out}", carrier, "--no-dashboard"]
        return ["serve", self.bundle.path, *where, f"--rounds={rounds}", *settings]

    def serve(self, rounds=10**6, *, enter=(), **options):
        self.aggregator = self.processes.spawn([*enter, *EDGEMAPO, *self.command(rounds)], **options)
        return self.aggregator

    def state(self, name):
        return self.processes.folder / f"state-{name}"

    def client(self, name, *, state=None, broker=None, enter=(), edgemapo=EDGEMAPO, **options):
        if isinstance(self.carrier, str):
            who = [f"--broker={broker or self.carrier}", f"--name={name}", f"--data={self.data}", "--wait-s=60"]
        else:
            kit = self.processes.folder / f"kit-{name}"
            who = ["--kit", kit if kit.exists() else enrolled_kit(self.carrier, name, kit.parent, self.data)]
        command = [*enter, *edgemapo, "client", *who, "--state", state or self.state(name)]
        self.clients[name] = self.processes.spawn(command, **options)
        return self.clients[name]

    def look(self, out=None):
        """The weight of each device's update, by committed round."""
        digests, cohorts = {}, {}
        with suppress(UserError), read_run(out or self.out) as store:
            digests = {record.round: record.digest for record in store.rounds.records()}
            cohorts = {round: {} for round in digests}
            for answer in store.answers.records():
                if answer.phase == Phase.TRAIN:
                    cohorts[answer.round][answer.device] = answer.weight
        assert self.seen.items() <= digests.items(), "a committed round was lost or changed"
        self.seen = digests
        return cohorts

    def advance(self, rounds=2, names=None):
        """Wait until all of `names` have trained in that many more rounds."""
        reached, wanted = len(self.look()), set(names or self.names)

        def trained():
            assert self.aggregator.poll() is None
            time.sleep(0.05)
            return sum(round > reached and wanted <= cohort.keys() for round, cohort in self.look().items()) >= rounds

        until(trained, 90)
        return self

    def stop(self):
        self.aggregator.terminate()
        self.aggregator.wait(30)

    def finish(self, cards=None):
        """End the run a little further on. Devices must hold its model, and so must their `cards`."""
        self.stop()
        rounds = len(self.look()) + 2
        assert self.serve(rounds).wait(120) == 0
        return self.check(rounds, cards=cards)

    def check(self, rounds, out=None, cards=None):
        cohorts, result = self.look(out), report(out or self.out)
        assert result["finished"] and list(cohorts) == list(range(1, rounds + 1))
        shares = [sum(cohort.values()) for cohort in cohorts.values() if cohort]  # a rollback has no cohort
        assert shares == pytest.approx([1] * len(shares)), "an update was counted twice"
        for name in self.names:
            assert result["devices"][name]["model_digest"] == result["model_digest"]
            assert self.clients[name].poll() is None
        for card in map(self.state, self.names) if cards is None else cards:
            assert digest(current_model(card).weights).hex() == result["model_digest"]
        assert not any("Traceback" in each.log.read_text(errors="replace") for each in self.processes.started)
        return result
