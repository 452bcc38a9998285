"""Measures one of a bundle's graphs. Run as `python -m ... BUNDLE GRAPH`, so that each case has a fresh process."""

import json
import sys
import time
from collections.abc import Callable

import numpy as np

from ...core.bundle import INFERENCE, PLAIN_SGD, Bundle
from ...core.method import seeds
from ...core.method.codec import Coding
from ...core.protocol.messages import Training
from ..data.table import Dataset
from ..meters.memory import lifetime_peak_bytes, status_bytes

_STEPS, _LEAST_CALLS, _LEAST_S = 4, 2, 0.4


def print_measurement(steps: Callable[[int], object], runtime_anonymous_bytes: int | None) -> None:
    """`steps(n)` takes n steps. The runtime is its code in memory, and what it held before the model came."""
    steps(1)
    times_s: list[float] = []
    while len(times_s) < _LEAST_CALLS or sum(times_s) < _LEAST_S:
        start = time.perf_counter()
        steps(_STEPS)
        times_s.append(time.perf_counter() - start)
    runtime = runtime_anonymous_bytes and runtime_anonymous_bytes + (status_bytes("RssFile") or 0)
    step_s = min(times_s) / _STEPS
    print(json.dumps({"peak_rss_bytes": lifetime_peak_bytes(), "runtime_bytes": runtime, "step_s": step_s}))


def main(path: str, graph: str) -> None:
    from ..engine.onnx import OnnxGraph
    from ..trainer import Trainer

    bundle = Bundle(path)
    manifest, rows = bundle.manifest, np.arange(bundle.manifest.batch_rows)
    weights = np.empty(manifest.weight_count, np.float32)  # not resident until it is filled
    trainer = Trainer(bundle, graph if graph in manifest.layouts else "default", weights)
    tensors, rate = bundle.graph_tensors(weights), np.array(-1e-6, np.float32)
    moved = [view for view, tensor in zip(tensors, manifest.tensors, strict=False) if tensor.role != "frozen"]
    engine = trainer.load(graph)
    assert isinstance(engine, OnnxGraph)
    before = status_bytes("RssAnon")
    bundle.initial_weights(into=weights)
    x = seeds.uniform(len(rows) * int(np.prod(manifest.rows.shape)), "profile").reshape(-1, *manifest.rows.shape)
    data = Dataset(x, np.zeros((len(rows), *manifest.rows.target_shape), np.int64), rows, rows)

    def steps(count: int) -> None:
        if graph in manifest.layouts:
            trainer.train(
                data, Training(draw=1, steps=count, rate=1e-6, coding=Coding()), seed=0, round=0, name="profile"
            )
        for _ in range(count):
            if graph == INFERENCE:
                trainer.score(data)
            elif graph == PLAIN_SGD:
                for part in np.split(rows, manifest.slices):
                    engine.run_into([*tensors, *trainer.batch(data, part), *trainer.extras(), rate], moved)

    print_measurement(steps, before)


if __name__ == "__main__":
    main(*sys.argv[1:])
