"""A large fleet on one machine: `edgemapo serve --fleet` with its Mosquitto, and stand-in devices. Linux only.

The aggregator has its default settings. Each device has its own credential and TLS connection.

- A round runs from one commit to the next. Its CPU time is read from outside, from the clock that counts all the
  aggregator's threads. Its wall time includes the broker and the stand-ins. The first 20 rounds are left out.
- Peak RSS is the kernel's high-water mark, from the first download of the bundle to the final report.
- Recovery runs from the signal until every device has said `ready` on a new connection, the aggregator's /metrics
  then shows all as ready, and one more round has been committed.
"""

import argparse
import json
import multiprocessing
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.scale.devices import be_devices
from benchmarks.shared.watching import Watched, started, status_bytes, watch_to_end
from edgemapo.aggregator.brokers.embedded import free_port
from edgemapo.aggregator.fleet import init
from edgemapo.aggregator.rounds.roster import MAX_DEVICES
from edgemapo.aggregator.store.database import read_run
from edgemapo.core.bundle import Bundle, kind_of
from edgemapo.core.errors import UserError
from edgemapo.core.mqtt.credential import Credential
from edgemapo.edge_client.commands import as_command

EDGEMAPO = [sys.executable, "-P", "-m", "edgemapo.cli"]
_WARM_UP_ROUNDS, _ENDLESS_ROUNDS = 20, 1_000_000
_DEVICES_PER_PROCESS = 2500
_SAMPLE_S, _POLL_S, _PATIENCE_S = 0.005, 0.1, 600
_NOT_READY = re.compile(rb'state="(offline|never seen|late|fetching|declined|incompatible)"')
_FIGURES = {  # label, the factor to its unit, and the target that it must stay under
    "round_cpu_s": ("Aggregator's CPU time a round, ms", 1e3, 50),
    "round_wall_s": ("Wall time a round, ms", 1e3, None),
    "evaluating_round_cpu_s": ("Aggregator's CPU time in a round with an evaluation, ms", 1e3, None),
    "evaluating_round_wall_s": ("Wall time of a round with an evaluation, ms", 1e3, None),
    "aggregator_peak_rss_bytes": ("Aggregator's peak RSS, MiB", 2**-20, 200),
    "mosquitto_rss_bytes": ("Mosquitto's RSS during rounds, MiB", 2**-20, None),
    "mosquitto_peak_rss_bytes": ("Mosquitto's peak RSS, MiB", 2**-20, None),
    "joining_s": ("All join and fetch the bundle, s", 1, None),
    "broker_recovery_s": ("Recovery after kill -9 of the broker, s", 1, 30),
    "aggregator_recovery_s": ("Recovery after a restart of the aggregator, s", 1, 30),
}


@contextmanager
def _stand_ins(bundle: Path, credentials: Sequence[Credential]) -> Iterator[Callable[[float], bool]]:
    """Gives a test of whether all have said `ready` on a connection made after some time."""
    context, count = multiprocessing.get_context("spawn"), -(-len(credentials) // _DEVICES_PER_PROCESS)
    ready_since, numbered = context.RawArray("d", len(credentials)), list(enumerate(credentials))
    shares = [dict(numbered[first::count]) for first in range(count)]
    processes = [context.Process(target=be_devices, args=(bundle, share, ready_since)) for share in shares]

    def all_ready(since: float) -> bool:
        if not all(process.is_alive() for process in processes):
            raise UserError("The stand-in devices ended. Check `ulimit -Hn` and `ulimit -u`, or give fewer --devices.")
        return min(ready_since) > since

    with ExitStack() as stack:
        for process in processes:
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
        yield all_ready


class _Trial:
    """The aggregator, watched from outside through all its starts."""

    def __init__(self, stack: ExitStack, folder: Path, arguments: Sequence[object]) -> None:
        self._stack, self._folder, self._run, self._port = stack, folder, folder / "run", free_port()
        self._command = [*EDGEMAPO, "serve", *arguments, "--out", self._run, "--dashboard-port", self._port, "--json"]
        self.peaks = {"aggregator_peak_rss_bytes": 0, "mosquitto_peak_rss_bytes": 0}
        self.broker: psutil.Process | None = None

    def start(self, rounds: int = _ENDLESS_ROUNDS) -> None:
        command = [*self._command, "--rounds", rounds]
        self.server: Watched = self._stack.enter_context(started(command, self._folder / "aggregator", os.environ))

    def stop(self) -> None:
        self.note_peaks()
        self.server.process.terminate()
        self.server.process.wait()

    def round(self) -> int:
        with read_run(self._run) as store:
            return store.round

    def note_peaks(self) -> None:
        with suppress(psutil.NoSuchProcess):
            if not (self.broker and self.broker.is_running()):
                children = psutil.Process(self.server.process.pid).children()
                self.broker = next((child for child in children if child.name() == "mosquitto"), None)
        for key, process in zip(self.peaks, (self.server.process, self.broker), strict=True):
            self.peaks[key] = max(self.peaks[key], status_bytes(process.pid, "VmHWM") if process else 0)

    def wait(self, until: Callable[[], object], what: str, pause_s: float = _POLL_S) -> None:
        print(f"{time.strftime('%X')} Waiting for {what}.", file=sys.stderr)
        deadline = time.monotonic() + _PATIENCE_S
        while not until():
            if self.server.process.poll():
                self.server.poll()  # which says why
            if time.monotonic() > deadline:
                raise UserError(f"Waited {_PATIENCE_S} s for {what}. Give fewer --devices.")
            self.note_peaks()
            time.sleep(pause_s)

    def await_fleet(self, all_ready: Callable[[float], bool], since: float) -> float:
        """The seconds from `since` until the whole fleet is at work."""
        self.wait(lambda: all_ready(since), "the devices to connect")
        self.wait(self._sees_all_ready, "the aggregator to hear from all devices")
        reached = self.round()
        self.wait(lambda: self.round() > reached, "a round")
        return time.time() - since

    def _sees_all_ready(self) -> bool:
        with suppress(OSError), ExitStack() as stack:
            stack.callback((connection := HTTPConnection("127.0.0.1", self._port)).close)
            connection.request("GET", "/metrics")
            metrics = connection.getresponse().read()
            return b"edgemapo_device_state" in metrics and not _NOT_READY.search(metrics)
        return False

    def time_rounds(self, count: int) -> dict[str, float | None]:
        """Means, since the CPU clock of another process moves in steps of a few milliseconds."""
        self.wait(lambda: self.round() >= _WARM_UP_ROUNDS, "the first rounds")
        clock = ~self.server.process.pid << 3 | 2  # what clock_getcpuclockid(3) gives; Python does not wrap it
        samples = [(time.time(), time.clock_gettime(clock))]
        first = self.round() + 1

        def sampled_enough() -> bool:
            ended = self.round() >= first + count
            for _ in range(100):
                samples.append((time.time(), time.clock_gettime(clock)))
                time.sleep(_SAMPLE_S)
            return ended

        self.wait(sampled_enough, "the timed rounds", pause_s=0)
        with read_run(self._run) as store:
            rounds = [record for record in store.rounds.records() if first <= record.round <= first + count]
            evaluated = [evaluation.round for evaluation in store.scores.evaluations()]
        ends = np.array([record.time for record in rounds])
        spent = {"cpu_s": np.diff(np.interp(ends, *np.transpose(samples))), "wall_s": np.diff(ends)}
        evaluating = np.isin([record.round for record in rounds[:-1]], evaluated)
        return {
            f"{kind}_{key}": float(values[which].mean()) if which.any() else None
            for kind, which in (("round", ~evaluating), ("evaluating_round", evaluating))
            for key, values in spent.items()
        }


def measure(folder: Path, bundle: Path, devices: int, per_round: int, k: int, rounds: int) -> dict[str, Any]:
    fleet = init(folder / "fleet", ["127.0.0.1"], port=free_port())
    fleet.enrol(*(credentials := fleet.credentials([f"pi-{index:05}" for index in range(devices)])))
    settings = ["--per-round", per_round, "--min-devices", devices, "--k", k]
    with ExitStack() as stack:
        trial, began = _Trial(stack, folder, [bundle, "--fleet", fleet.folder, *settings]), time.time()
        trial.start()
        all_ready = stack.enter_context(_stand_ins(bundle, credentials))
        figures: dict[str, Any] = {"joining_s": trial.await_fleet(all_ready, began)}
        figures |= trial.time_rounds(rounds)
        assert trial.broker
        figures["mosquitto_rss_bytes"] = status_bytes(trial.broker.pid, "VmRSS")

        began = time.time()
        trial.broker.kill()
        figures["broker_recovery_s"] = trial.await_fleet(all_ready, began)

        began = time.time()
        trial.stop()
        trial.start()
        figures["aggregator_recovery_s"] = trial.await_fleet(all_ready, began)

        trial.stop()
        trial.start(rounds=trial.round())
        trial.wait(lambda: trial.server.process.poll() == 0, "the run to end")
        report = trial.server.result()
    agreeing = sum(device["model_digest"] == report["model_digest"] for device in report["devices"].values())
    return figures | trial.peaks | {"agreeing_devices": agreeing, "events": report["events"]}


def _exported(folder: Path, k: int) -> Path:
    """A layout has only about the k that is asked for, so a few larger ones are made too."""
    sweep = [f"--sweep={round(factor * k)}" for factor in (1.05, 1.1, 1.25)]
    command = [*EDGEMAPO, "export", "mlp-200k", "--k", k, *sweep, "--out", bundle := folder / "model.bundle"]
    with started(command, folder / "export", os.environ) as export:
        watch_to_end([export])
    return bundle


def _offered_k(bundle: Path, least: int) -> int:
    sizes = [layout.k for name, layout in Bundle(bundle).manifest.layouts.items() if kind_of(name) == "default"]
    if max(sizes) < least:
        raise UserError(f"The bundle offers a k of at most {max(sizes)}. Give a smaller --k.")
    return min(size for size in sizes if size >= least)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--devices", type=int, default=1000, help="default: 1000")
    add("--per-round", type=int, default=100, help="default: 100")
    add("--k", type=int, default=4096, help="the least size of B (default: 4096)")
    add("--rounds", type=int, default=100, help="how many to time (default: 100)")
    add("--bundle", type=Path, help="(default: mlp-200k, exported now)")
    add("--json", action="store_true", help="print only JSON")
    options = parser.parse_args()
    if not 0 < options.per_round <= options.devices <= MAX_DEVICES or options.k < 1 or options.rounds < 2:
        raise UserError(f"Give 1 <= --per-round <= --devices <= {MAX_DEVICES}, a positive --k, and 2 or more --rounds.")
    return options


def main() -> None:
    options = _options()
    if sys.platform != "linux":
        raise UserError("The benchmark reads memory from /proc. Run it on Linux.")
    with tempfile.TemporaryDirectory(prefix="edgemapo-scale-") as name:
        folder = Path(name)
        bundle = options.bundle or _exported(folder, options.k)
        k = _offered_k(bundle, options.k)
        figures = {"k": k} | measure(folder, bundle, options.devices, options.per_round, k, options.rounds)
    missed = [key for key, (_, factor, target) in _FIGURES.items() if target and figures[key] * factor >= target]
    if figures["agreeing_devices"] < options.devices:
        missed.append("agreeing_devices")
    if options.json:
        print(json.dumps(figures | {"missed": missed}, indent=2))
    else:
        print(f"{options.devices:,} devices, {options.per_round:,} a round, k = {figures['k']:,}.\n")
        print("| Figure | Value | Target |\n|---|---|---|")
        for key, (label, factor, target) in _FIGURES.items():
            value = "not measured" if figures[key] is None else f"{figures[key] * factor:,.1f}"
            verdict = f"under {target}" if target else ""
            if key in missed:
                verdict += ", MISSED"
            print(f"| {label} | {value} | {verdict} |")
        print(f"\n{figures['agreeing_devices']:,} ended with the aggregator's digest. Events: {figures['events']}.")
    sys.exit(bool(missed))


if __name__ == "__main__":
    with as_command():
        main()
