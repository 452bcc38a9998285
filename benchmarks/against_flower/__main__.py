"""edgemapo beside Flower with PyTorch: real processes over loopback, one side at a time. Linux only.

Both get the same model, rows, batch, two devices, ten steps a round and one thread, and no evaluation between
rounds. A round's time is the median gap between rounds at the server, so the first is left out. Peak RSS is that of
the larger client over its whole life, children included, in the same run. Only ours pays for TLS and meters.

The step is timed alone. Ours includes a tenth of a round's weight update: replay, the write to the card and the
digest. Bytes are one device's, both ways: ours with headers and telemetry, Flower's its tensors alone.
"""

import argparse
import json
import sys
import tempfile
from functools import cache
from pathlib import Path

from benchmarks.against_flower import flower_side, our_side
from benchmarks.against_flower.case import prepare
from benchmarks.against_flower.ratios import IMAGE_MODELS, Sides, ratios
from benchmarks.shared import flower
from benchmarks.shared.datasets import DATA_SETS, FOR_TASK
from benchmarks.shared.tables import as_markdown
from edgemapo.core.errors import UserError
from edgemapo.edge_client.commands import as_command
from edgemapo.edge_client.engine.loading import ENGINES

_ROUNDS = {"cnn-11k": 30, "mlp-200k": 30, "cnn-1.7m": 12}
_ROUNDS_OF_THE_REST = 5


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--models", nargs="+", choices=FOR_TASK, default=IMAGE_MODELS, help="default: the four for 28x28 images")
    add("--engines", nargs="+", choices=ENGINES, default=ENGINES, help="onnx is always run (default: both)")
    add("--rounds", type=int, help="default: 30 for the smallest models, down to 5")
    add("--data-folder", type=Path, help="for CIFAR-10 and Shakespeare: see benchmarks/shared/datasets.py")
    flower.add_options(parser)
    add("--json", action="store_true", help="print only JSON")
    return parser.parse_args()


def main() -> None:
    options = _options()
    if sys.platform != "linux":
        raise UserError("The benchmark reads memory from /proc. Run it on Linux.")
    if options.rounds is not None and options.rounds < 2:
        raise UserError("The first round is not timed, so --rounds must be at least 2.")
    read = cache(lambda name: DATA_SETS[name](options.data_folder))
    tables = {model: read(FOR_TASK[model]) for model in options.models}
    python = options.flower_python or flower.environment()
    versions, results = flower.versions(python, any_torch=options.any_torch), dict[str, Sides]()
    for model, table in tables.items():
        print(f"Measuring {model}.", file=sys.stderr)
        rounds = options.rounds or _ROUNDS.get(model, _ROUNDS_OF_THE_REST)
        with tempfile.TemporaryDirectory(prefix="edgemapo-benchmark-") as folder:
            case = prepare(model, table, rounds, Path(folder, model), options.engines)
            sides = {engine: our_side.measure(case, engine) for engine in dict.fromkeys(["onnx", *options.engines])}
            sides["flower"] = flower_side.measure(case, python)
        results[model] = {side: figures | {"rounds": rounds} for side, figures in sides.items()}
    found = ratios(results)
    if options.json:
        judged = [ratio._asdict() | {"met": ratio.met} for ratio in found]
        print(json.dumps({"peer": versions, "measurements": results, "ratios": judged}, indent=2))
    else:
        print(f"Against Flower {versions['flower']} with torch {versions['torch']}.\n\n{as_markdown(found)}")


if __name__ == "__main__":
    with as_command():
        main()
