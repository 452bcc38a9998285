"""Eight devices fit a new head on a frozen DINOv2-small to TrashNet's photos, with edgemapo and with Flower.

Real processes over loopback, one side at a time, with one thread each. Linux only. Both sides get the same model and
the same folders of photos, dealt by Dirichlet 0.5. edgemapo has its defaults. Flower does as its example
flowertune-vit does (see peer.py), with the rate and the cohort that are best on validation photos.

Costs are those of all devices, from their start to the first round with 85% on the test photos, which are scored
outside the devices. Peak RSS is that of the largest client over its whole life. Only ours pays for TLS and meters.
Our bytes include headers, telemetry and the bundle. Flower's are its tensors alone, and the size of the pretrained
model's file, which each of its devices must fetch once.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.photos_against_flower import flower_side, our_side
from benchmarks.photos_against_flower.case import DEVICES, prepare
from benchmarks.photos_against_flower.ratios import ratios
from benchmarks.shared import flower
from benchmarks.shared.datasets import data_file
from benchmarks.shared.tables import as_markdown
from edgemapo.core.errors import UserError
from edgemapo.edge_client.commands import as_command

_FEWEST_PHOTOS = 50


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--rounds", type=int, choices=(1, 2, 3), default=3, help="edgemapo's (default: 3)")
    add("--most-rounds", type=int, default=4, help="Flower's; doubled if it samples half of the devices (default: 4)")
    add("--photos", type=int, help="train and test on so many, only to check that the benchmark runs")
    add("--data-folder", type=Path, help="holds trashnet/trashnet.zip, with train/CLASS/*.jpg and test/CLASS/*.jpg")
    flower.add_options(parser)
    add("--json", action="store_true", help="print only JSON")
    return parser.parse_args()


def main() -> None:
    options, start_s = _options(), time.monotonic()
    if sys.platform != "linux":
        raise UserError("The benchmark reads memory from /proc. Run it on Linux.")
    if options.most_rounds < 1 or (options.photos is not None and options.photos < _FEWEST_PHOTOS):
        raise UserError(f"--most-rounds must be at least 1, and --photos at least {_FEWEST_PHOTOS}.")

    def say(step: str) -> None:
        print(f"{time.monotonic() - start_s:4.0f} s  {step}", file=sys.stderr)

    archive = data_file(options.data_folder, "trashnet/trashnet.zip")
    python = options.flower_python or flower.environment(also=flower.FOR_PHOTOS)
    versions = flower.versions(python, any_torch=options.any_torch, also=flower.FOR_PHOTOS)
    with tempfile.TemporaryDirectory(prefix="edgemapo-benchmark-") as folder:
        case = prepare(archive, Path(folder), photos=options.photos)
        model_bytes = (case.model / "model.safetensors").stat().st_size
        say("Exporting, and measuring edgemapo.")
        ours = our_side.measure(case, rounds=options.rounds)
        say(f"edgemapo reached {ours.at_target.accuracy:.1%} in round {ours.at_target.round}. Tuning Flower.")
        tuned = flower_side.prepare(case)
        say(f"Measuring Flower: {tuned}.")
        theirs = flower_side.measure(case, python, tuned, most_rounds=options.most_rounds)
        say("Done.")
    found, sides = ratios(theirs, ours, model_bytes=model_bytes), {"Flower": theirs, "edgemapo": ours}
    if options.json:
        rounds = {name: [spent._asdict() for spent in side.rounds] for name, side in sides.items()}
        judged = [ratio._asdict() | {"met": ratio.met} for ratio in found]
        print(json.dumps({"peer": versions | tuned._asdict(), "rounds": rounds, "ratios": judged}, indent=2))
        return
    print(f"Against Flower {versions['flower']} with torch {versions['torch']}.")
    print(f"It has a rate of {tuned.rate:g}, and {tuned.per_round} of {DEVICES} devices a round.\n")
    print(f"{as_markdown(found)}\n")
    for name, side in sides.items():
        print(f"{name}'s accuracy by round: {', '.join(f'{spent.accuracy:.1%}' for spent in side.rounds)}.")


if __name__ == "__main__":
    with as_command():
        main()
