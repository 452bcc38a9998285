"""What an answer must be before it counts."""

import math

import numpy as np

from ...core.errors import PeerError
from ...core.method import codec
from ...core.method.layout import Layout
from ...core.method.seeds import Floats
from ...core.protocol.messages import Answer, Phase, Profile, Proof, Score, Update
from ..strategy.interface import Contribution

Accepted = Contribution | Score | Proof | Profile
_EXPECTED = {
    Phase.PROFILE: Profile,
    Phase.EVALUATE: Score,
    Phase.PROBE: Update,
    Phase.TRAIN: Update,
    Phase.FINISH: Proof,
}


def accept(answer: Answer, layout: Layout, classes: int, *, sums_size: int = 0) -> Accepted:
    """The answer ready for use, or PeerError. With a `sums_size`, an update's `b` is that many sums for the head."""
    if not isinstance(answer, _EXPECTED[answer.stamp.phase]):
        raise PeerError("malformed", f"a {type(answer).__name__} does not answer this phase")
    usage = answer.usage
    amounts = [amount for part in (*usage.spans.values(), usage.energy) if part for amount in vars(part).values()]
    if min(usage.bytes_up, usage.bytes_down, usage.catch_up_bytes, *filter(None, amounts)) < 0:
        raise PeerError("malformed", "its usage is negative")
    if isinstance(answer, Proof | Profile):
        return answer
    if not math.isfinite(answer.loss):
        raise PeerError("non-finite", f"the loss is {answer.loss}")
    if isinstance(answer, Score):
        if answer.rows < 0 or not all(0 <= t.correct <= min(t.actual, t.predicted) for t in answer.tallies):
            raise PeerError("malformed", "its counts contradict each other")
        if len(answer.tallies) > classes:
            raise PeerError("wrong-size", f"it counts {len(answer.tallies)} classes, and the model has {classes}")
        return answer
    name = "sums" if sums_size else "b"
    if min(answer.rows, answer.steps) < 1 or answer.vectors.keys() != {name}:
        raise PeerError("malformed", f"an update needs rows, steps and the vector {name}")
    if not math.isfinite(answer.loss_before):
        raise PeerError("non-finite", f"the loss before training is {answer.loss_before}")
    vector = _sums(answer.vectors[name], sums_size) if sums_size else codec.decode(answer.vectors[name], layout)
    return Contribution(answer.rows, answer.loss, answer.loss_before, answer.steps, vector)


def _sums(data: bytes, size: int) -> Floats:
    if len(data) != 4 * size:
        raise PeerError("wrong-size", f"the sums have {len(data)} bytes, not {4 * size}")
    if not np.isfinite(sums := np.frombuffer(data, "<f4")).all():
        raise PeerError("non-finite", "the sums hold NaN or infinity")
    return sums
