"""The time to 90% on the smartwatch data over a slow link, beside Flower's. Linux only; fails if the goal is missed.

Each side has ten client processes, each behind its own proxy, and the same model, initial weights, rows and batch.
A clock starts when every client has loaded and the links open. It stops when the server holds the first model that is
good enough on the pooled held-out rows. Only ours pays for TLS, meters, the bundle and evaluation on the devices.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

from benchmarks.shared import flower
from benchmarks.shared.tables import Ratio, as_markdown, markdown_table
from benchmarks.slow_link import sides
from benchmarks.slow_link.models import TASK
from benchmarks.slow_link.proxy import Shape
from benchmarks.slow_link.sides import Arrival, Course
from edgemapo.core.errors import UserError
from edgemapo.edge_client.commands import as_command
from edgemapo.export.exporter import export
from edgemapo.simulation.smartwatch import BUNDLE

GOAL = 10
FLOWER, OURS, OURS_TUNED = "Flower, tuned", "Ours, defaults", "Ours, tuned"
FLOWER_TUNING = {"steps": 100, "rate": 0.03, "momentum": 0.9, "server_momentum": 0.6}  # the best of --tune
OUR_EXPORT: dict[str, Any] = {"k": 6700, "sweep": (), "weight_bits": 4}
OUR_TUNING = {"steps": 30, "pace": 0.7, "coarseness_down": 1.0}
Results = dict[str, list[Arrival | None]]


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--seeds", nargs="+", type=int, default=[0, 1, 2], help="of the batches, and of our A (default: 0 1 2)")
    add("--only-defaults", action="store_true", help="leave out our tuned row")
    add("--kbit-per-s", type=float, default=256, help="each way (default: 256)")
    add("--delay-ms", type=float, default=100, help="each way (default: 100)")
    add("--accuracy", type=float, default=0.9, help="default: 0.9")
    add("--devices", type=int, choices=range(1, 11), default=10, metavar="N", help="default: all ten")
    add("--tune", action="store_true", help="only search for Flower's settings, off the link, and print each trial")
    for name, value in FLOWER_TUNING.items():
        add(f"--flower-{name.replace('_', '-')}", type=type(value), default=value, help=f"default: {value}")
    flower.add_options(parser)
    add("--json", action="store_true", help="print only JSON")
    options = parser.parse_args()
    if not (options.kbit_per_s > 0 and options.delay_ms >= 0 and 0 < options.accuracy <= 1):
        parser.error("The rate must be above 0, the delay at least 0, and the accuracy a share, such as 0.9.")
    if min(options.seeds) < 0 or options.flower_steps < 1:
        parser.error("Seeds must be at least 0, and steps at least 1.")
    return options


def _tune(course: Course, folder: Path, python: Path) -> int:
    link_s = 2 * (8 * course.weights.stat().st_size / course.shape.bits_per_s + course.shape.delay_s)
    words = ["-m", "benchmarks.slow_link.tuning", course.accuracy, link_s, course.weights]
    command = [python, *map(str, words), *course.data.values()]
    return subprocess.run(command, env=flower.variables_for(folder)).returncode


def _measure(course: Course, folder: Path, python: Path, tuning: dict[str, Any], options: Any) -> Results:
    variants = {OURS: (BUNDLE, {})}
    if not options.only_defaults:
        variants[OURS_TUNED] = export(TASK, folder / "tuned.bundle", **OUR_EXPORT).path, OUR_TUNING
    results: Results = {side: [] for side in (FLOWER, *variants)}
    for seed in options.seeds:
        for side, arrivals in results.items():
            place = Path(tempfile.mkdtemp(dir=folder))
            if side == FLOWER:
                arrivals.append(sides.flower(course, place, python, tuning, seed))
            else:
                bundle, settings = variants[side]
                arrivals.append(sides.ours(course, place, bundle, {"seed": seed, **settings}))
            print(f"{side}, seed {seed}: {arrivals[-1] or 'never got there'}", file=sys.stderr)
    return results


def ratios(results: Results) -> list[Ratio]:
    """Of the median times. A run that never got there counts as endless; no ratio is made from an endless median."""
    medians_s = {
        side: statistics.median(each.time_s if each else math.inf for each in arrivals)
        for side, arrivals in results.items()
    }
    if stranded := [side for side, median_s in medians_s.items() if median_s == math.inf]:
        raise UserError(f"Too few runs reached the accuracy: {'; '.join(stranded)}. Change the settings, or lower it.")
    flower_s, targets = medians_s.pop(FLOWER), {OURS: (">=", GOAL)}
    return [
        Ratio("motion", side, f"{flower_s:.1f} / {ours_s:.1f} s", flower_s / ours_s, targets.get(side))
        for side, ours_s in medians_s.items()
    ]


def _as_markdown(results: Results, seeds: list[int]) -> str:
    rows = [("Side", "Seed", "Time, s", "First round, s", "Rounds", "kB up", "kB down")]
    for side, arrivals in results.items():
        for seed, each in zip(seeds, arrivals, strict=True):
            cells = ["never", *[""] * 4]
            if each:
                cells = [f"{each.time_s:.1f}", f"{each.first_round_s:.1f}", str(each.rounds)]
                cells += [f"{size / 1e3:,.0f}" for size in (each.bytes_up, each.bytes_down)]
            rows.append((side, str(seed), *cells))
    return markdown_table(rows)


def main() -> int:
    options = _options()
    if sys.platform != "linux":
        raise UserError("The benchmark watches its processes in /proc. Run it on Linux.")
    torch.set_num_threads(1)
    python = options.flower_python or flower.environment()
    versions, shape = (
        flower.versions(python, any_torch=options.any_torch),
        Shape(1e3 * options.kbit_per_s, options.delay_ms / 1e3),
    )
    tuning = {name: getattr(options, f"flower_{name}") for name in FLOWER_TUNING}
    with tempfile.TemporaryDirectory(prefix="edgemapo-slow-link-") as name:
        course = sides.prepare(folder := Path(name), shape, options.accuracy, options.devices)
        if options.tune:
            return _tune(course, folder, python)
        results = _measure(course, folder, python, tuning, options)
    found = ratios(results)
    if options.json:
        runs = {side: [each and each._asdict() for each in arrivals] for side, arrivals in results.items()}
        judged = [ratio._asdict() | {"met": ratio.met} for ratio in found]
        print(json.dumps({"peer": versions | tuning, "seeds": options.seeds, "runs": runs, "ratios": judged}, indent=2))
    else:
        print(f"Against Flower {versions['flower']} with {tuning}.")
        print(f"\n{_as_markdown(results, options.seeds)}\n\n{as_markdown(found)}")
    return int(any(ratio.met is False for ratio in found))


if __name__ == "__main__":
    with as_command():
        sys.exit(main())
