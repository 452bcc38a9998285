"""Times a device's work with nothing else running: STATE DATA ENGINE STEPS RATE, after a run has left STATE."""

import json
import sys
import time
from pathlib import Path

from benchmarks.against_flower.timing import median_s
from edgemapo.aggregator.settings import Settings
from edgemapo.core.method import codec
from edgemapo.core.method.replay import Entry
from edgemapo.core.protocol.messages import Announcement, Training
from edgemapo.edge_client.data.local_rows import LocalRows
from edgemapo.edge_client.state import _MOST_LOGGED_ROUNDS, StateFolder
from edgemapo.edge_client.trainer import Trainer

CATCH_UP_ROUNDS = 100


def measure(state: Path, data: str, engine: str, steps: int, rate: float) -> dict[str, float]:
    joined, settings = json.loads((state / "state.json").read_bytes()), Settings()
    del joined["format"]
    run = Announcement(**joined | {"bundle_sha256": bytes.fromhex(joined["bundle_sha256"])})
    replica = StateFolder(state).join(run)
    assert replica
    trainer = Trainer(replica.bundle, run.layout, replica.weights, engine=engine)
    rows = LocalRows("timed", data).dataset(replica.bundle.manifest.rows)

    coding = codec.Coding(settings.bits_up, settings.coarseness_up)
    training = Training(
        draw=replica.round + 1,
        steps=steps,
        rate=rate,
        coding=coding,
        clip=1e3,
        logit_adjustment=settings.logit_adjustment,
    )

    def train(coding: codec.Coding = coding) -> bytes:
        return codec.encode(trainer.train(rows, training, run.seed, 0, "timed").b, trainer.layout, coding, run.seed, 0)

    def apply(rounds: int) -> None:
        """All that a device does with entries: replay them, store them, and prove the result."""
        replica.apply([Entry(replica.round + 1 + index, coded) for index in range(rounds)])
        replica.digest()

    coded, training_s = train(codec.Coding(settings.bits_down, settings.coarseness_down)), median_s(train)
    update_s = median_s(lambda: apply(1))
    start = time.perf_counter()
    apply(CATCH_UP_ROUNDS)
    return {
        "catch_up_s": time.perf_counter() - start,
        "training_s": training_s,
        "step_s": (training_s + update_s) / steps,
        "rounds_between_writes": min(_MOST_LOGGED_ROUNDS, replica.weights.nbytes // len(coded)),
    }


if __name__ == "__main__":
    folder, data, engine, steps, rate = sys.argv[1:]
    print(json.dumps(measure(Path(folder), data, engine, int(steps), float(rate))))
