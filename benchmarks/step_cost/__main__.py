"""Times a step and measures a process's peak RSS in the layouts `default` and `segments`, at the same k.

Each case runs in a fresh process with one thread. A step's time includes a fifth of applying one round's update, since
a round has five steps. The command fails if a ratio misses its target.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Iterator
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.shared.tables import Ratio, as_markdown
from benchmarks.shared.watching import ONE_THREAD
from edgemapo.aggregator.settings import Settings
from edgemapo.core.bundle import Bundle
from edgemapo.core.method import codec, replay, seeds
from edgemapo.export.exporter import export

MODELS = ("motion", "cnn-11k", "mlp-200k", "cifar-cnn", "cnn-1.7m", "mlp-27m", "transformer", "shakespeare-lstm")
TARGET = ("<=", 1.15)


def _replay_s(bundle: Bundle, name: str) -> float:
    layout, weights, settings = bundle.layout(name), bundle.initial_weights(), Settings()
    b = (seeds.uniform(layout.k, "step cost") - 0.5) / 1000
    entry = replay.Entry(1, codec.encode(b, layout, codec.Coding(settings.bits_down, settings.coarseness_down)))
    with threadpool_limits(1):
        return min(timeit.repeat(lambda: replay.replay(weights, layout, 0, [entry]), number=1, repeat=5))


def _measure(bundle: Bundle, name: str) -> tuple[float, float]:
    """A step in ms, and the peak RSS in MiB."""
    command = [sys.executable, "-P", "-m", "edgemapo.edge_client.profile.case", bundle.path, name]
    found = json.loads(subprocess.check_output(command, env=os.environ | ONE_THREAD))
    return 1e3 * (found["step_s"] + _replay_s(bundle, name) / Settings.steps), found["peak_rss_bytes"] / 2**20


def ratios(model: str) -> Iterator[Ratio]:
    with tempfile.TemporaryDirectory() as folder:
        bundle = export(model, Path(folder, "b"), sweep=[])
        whitened, plain = _measure(bundle, "default"), _measure(bundle, "segments")
    for figure, ours, theirs in zip(("Step, ms", "Peak RSS, MiB"), whitened, plain, strict=True):
        yield Ratio(model, figure, f"{ours:.3g} / {theirs:.3g}", ours / theirs, TARGET)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", default=MODELS)
    found = [ratio for model in parser.parse_args().models for ratio in ratios(model)]
    print(as_markdown(found))
    sys.exit(0 if all(ratio.met for ratio in found) else 1)


if __name__ == "__main__":
    main()
