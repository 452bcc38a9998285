"""Smart plugs: what is kept about one, and the topics and payloads of each make."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from ...core.errors import UserError

FORMAT = 1
MAX_PAYLOAD_BYTES = 8192
_TOPIC = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")


class PlugSample(NamedTuple):
    watts: float | None = None
    total_joules: float | None = None


def _tasmota(topic: str, payload: bytes) -> PlugSample:
    """`Total` is left alone: as shipped, one step of it is 3,600 J."""
    watts = json.loads(payload)["ENERGY"]["Power"]
    return PlugSample(float(watts[0] if isinstance(watts, list) else watts))


def _shelly1(topic: str, payload: bytes) -> PlugSample:
    """Bare numbers: watts, or a count of watt-minutes."""
    return PlugSample(float(payload)) if topic.endswith("/power") else PlugSample(None, float(payload) * 60)


def _shelly2(topic: str, payload: bytes) -> PlugSample:
    """A notification holds only the fields that changed. The total is in watt-hours."""
    status = json.loads(payload)
    if topic.endswith("/rpc"):
        status = status["params"].get("switch:0") or status["params"]["pm1:0"]
    watts = float(status["apower"]) if "apower" in status else None
    return PlugSample(watts, float(status["aenergy"]["total"]) * 3600 if "aenergy" in status else None)


@dataclass(frozen=True)
class Kind:
    """With a `step_joules`, energy comes from a counter with that step. Otherwise power is integrated."""

    topics: tuple[str, ...]
    will: str
    parse: Callable[[str, bytes], PlugSample]
    resolution_s: float
    step_joules: float = 0.0


KINDS = {
    "tasmota": Kind(("tele/{}/SENSOR",), "tele/{}/LWT", _tasmota, 30),
    "shelly1": Kind(
        ("shellies/{}/relay/0/power", "shellies/{}/relay/0/energy"), "shellies/{}/online", _shelly1, 60, 60
    ),
    "shelly2": Kind(("{}/events/rpc", "{}/status/switch:0", "{}/status/pm1:0"), "{}/online", _shelly2, 60, 3.6),
}


@dataclass(frozen=True)
class Plug:
    """The plug that powers `device`. `topic` is Tasmota's Topic, or a Shelly's id or topic prefix."""

    device: str
    kind: str
    topic: str
    password: str = field(repr=False)
    format: int = FORMAT

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise UserError(f"There is no kind of plug {self.kind!r}. Use one of {', '.join(KINDS)}.")
        if not _TOPIC.fullmatch(self.topic):
            raise UserError(
                f"{self.topic!r} cannot be a plug's topic. Give the one level that names it, such as "
                "tasmota_A1B2C3: up to 63 letters, digits, dots, hyphens and underscores."
            )

    @property
    def username(self) -> str:
        return f"plug@{self.device}"  # no device can have this name

    @property
    def topics(self) -> list[str]:
        return [topic.format(self.topic) for topic in KINDS[self.kind].topics]

    @property
    def writable_topics(self) -> list[str]:
        return [*self.topics, KINDS[self.kind].will.format(self.topic)]

    def parse(self, topic: str, payload: bytes) -> PlugSample:
        """An empty sample for anything but a reading: plugs say much else on the same topics."""
        try:
            sample = KINDS[self.kind].parse(topic, payload) if len(payload) <= MAX_PAYLOAD_BYTES else PlugSample()
        except ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError:
            return PlugSample()
        return sample if all(value is None or 0 <= value < math.inf for value in sample) else PlugSample()
