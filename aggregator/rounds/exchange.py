"""One question to a set of devices, and who still owes an answer."""

import math
from dataclasses import dataclass, field, replace

from ...core.protocol.messages import Stamp, Training, Usage
from ..strategy.interface import Contribution
from .answers import Accepted


@dataclass
class Exchange:
    """`steps` are those of the devices that get fewer. With `enough` answers, stragglers get less grace."""

    stamp: Stamp
    invited: list[str]
    deadline_s: float
    grace_s: float
    training: Training | None = None
    steps: dict[str, int] = field(default_factory=dict)
    enough: float = math.inf
    answers: dict[str, Accepted] = field(default_factory=dict)
    usage: dict[str, Usage] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)
    owing: set[str] = field(default_factory=set)
    late: set[str] = field(default_factory=set)

    @property
    def updates(self) -> dict[str, Contribution]:
        return {name: each for name, each in self.answers.items() if isinstance(each, Contribution)}

    def steps_of(self, name: str) -> int:
        return self.steps.get(name, self.training.steps) if self.training else 0

    def training_of(self, name: str) -> Training | None:
        return replace(self.training, steps=self.steps[name]) if self.training and name in self.steps else self.training
