"""What a strategy is given and what it returns. docs/guides/strategies.md has an example."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...core.method import codec
from ...core.method.codec import Coding
from ...core.method.layout import Layout
from ...core.method.seeds import Floats
from ...core.protocol.messages import Training
from ..settings import Settings

LARGEST = 1e30  # a vector below this stays finite when it is coded

Note = Callable[[str, str, str], None]  # device, kind, detail


class Contribution(NamedTuple):
    """One device's update. `b` (k,) is the change that its `steps` made, and is finite.

    `loss_before` is on the global model, and `loss` after local training. All of it is the device's own claim.
    """

    rows: int
    loss: float
    loss_before: float
    steps: int
    b: Floats


Updates = Mapping[str, Contribution]


class Mix(NamedTuple):
    """A round's result: `b` (k,) and, for the report, each device's share in it if that is known."""

    b: Floats
    weights: Mapping[str, float] | None = None


@dataclass(frozen=True)
class RunContext:
    """What a strategy knows of its run. `classes` is 0 for a regression, and 2 for sigmoid outputs.

    `state` is stored as JSON with each round, and comes back when the run resumes. `note` adds an event to the report.
    """

    settings: Settings
    layout: Layout
    classes: int
    state: dict[str, Any]
    note: Note

    def encode(self, vector: Floats, round: int, *key: object) -> bytes:
        """A vector (k,) as it is sent to devices. `key` tells apart several vectors of one round."""
        settings = self.settings
        coarseness = settings.coarseness_down if settings.bits_down < 32 else 0.0
        coding = Coding(bits=settings.bits_down, coarseness=coarseness)
        return codec.encode(vector, self.layout, coding, settings.seed, round, *key)


class Strategy(ABC):
    """Says what to ask of a round's devices, and turns their updates into one. Only `aggregate` must be written.

    In each method, `round` counts the rounds already committed, and updates are in name order. A round that misses
    its quorum is tried again, so `probe` and `configure` may be called more than once for it.
    """

    run: RunContext

    def start(self) -> None:  # noqa: B027
        """Called when a run begins or resumes, once `run` is set."""

    def probe(self, training: Training, round: int) -> Training | None:
        """What to ask of the devices in an extra exchange before they train, or None for no such exchange."""
        return None

    def configure(self, training: Training, probes: Updates, round: int) -> Training:
        """How the devices are to train. `training` follows the run's settings, and `probes` answer `probe`."""
        return training

    @abstractmethod
    def aggregate(self, updates: Updates, round: int) -> Mix:
        """Combine the updates. The result is then scaled if the layout has a pace, coded and committed."""

    def needs_all_steps(self, device: str) -> bool:
        """Whether to wait for this device's full training even though it is slow."""
        return False
