"""What an answer must be before it counts."""

import math

from ..core import codec
from ..core.errors import PeerError
from ..core.layout import Layout
from ..core.messages import EVALUATE, FINISH, TRAIN, Answer, Proof, Score, Update
from .mixing import Contribution

Accepted = Contribution | Score | Proof
_EXPECTED = {EVALUATE: Score, TRAIN: Update, FINISH: Proof}


def accept(answer: Answer, layout: Layout) -> Accepted:
    """The answer ready for use, or PeerError."""
    if not isinstance(answer, _EXPECTED[answer.stamp.phase]):
        raise PeerError("malformed", f"a {type(answer).__name__} does not answer this phase")
    if any(amount is not None and amount < 0 for amount in vars(answer.usage).values()):
        raise PeerError("malformed", "its usage is negative")
    if isinstance(answer, Proof):
        return answer
    if not math.isfinite(answer.loss):
        raise PeerError("non-finite", f"the loss is {answer.loss}")
    if isinstance(answer, Score):
        if answer.rows < 0 or not all(0 <= t.correct <= min(t.actual, t.predicted) for t in answer.tallies):
            raise PeerError("malformed", "its counts contradict each other")
        return answer
    if answer.rows < 1 or answer.vectors.keys() != {"b"}:
        raise PeerError("malformed", "an update needs rows and the vector b")
    return Contribution(answer.rows, answer.loss, codec.decode(answer.vectors["b"], layout))
