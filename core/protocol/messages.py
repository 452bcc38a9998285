"""Everything that crosses the network. docs/reference/protocol.md says when each message is sent."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal

import msgpack

from ..errors import PeerError
from ..method.codec import Coding
from ..method.replay import Entry
from .schema import field_values, parse

PROTOCOL = 1
MAX_PAYLOAD_BYTES = 300_000  # larger messages travel in chunks; Mosquitto 2.1 refuses 2 MB
MOST_NOTICES = 40  # in one message


class Phase(IntEnum):
    """What an exchange asks of devices, in the order in which these can follow each other on one model."""

    PROFILE = -1
    EVALUATE = 0
    PROBE = 1
    TRAIN = 2
    FINISH = 3


@dataclass(frozen=True, order=True)
class Stamp:
    """Names one exchange. Within a run, stamps only grow. `round` counts the rounds committed before it."""

    run: int
    attempt: int
    round: int
    phase: Phase


@dataclass(frozen=True)
class Announcement:
    """The run, and all that stays fixed during it. `memory_bytes` is what it adds to an idle client."""

    run: int
    seed: int
    layout: str
    bundle_sha256: bytes
    bundle_bytes: int
    memory_bytes: int


@dataclass(frozen=True)
class Training:
    """How to train in one round. With `clip`, no step moves the weights further than that.

    With a `guide`, a coded step, each step is (1 - alpha) of its own and alpha of the guide.
    With `head_sums`, the device takes no step, and sends the sums from which the model's head is solved.
    """

    draw: int
    steps: int
    rate: float
    coding: Coding
    clip: float = 0.0
    proximal: float = 0.0
    logit_adjustment: float = 0.0
    exact_loss: bool = False
    alpha: float = 0.0
    guide: bytes = b""
    momentum: float = 0.0
    weight_decay: float = 0.0
    head_sums: bool = False


@dataclass(frozen=True)
class Invitation:
    """Reach `stamp.round` by the `entries` that follow round `base`, check `digest`, then do the phase.

    With `snapshot`, the weights at `base` are to be fetched first. `receipt` is why the device's last
    answer was refused, or empty if it was taken.
    """

    stamp: Stamp
    digest: bytes
    base: int
    entries: tuple[Entry, ...] = ()
    training: Training | None = None
    snapshot: bool = False
    receipt: str = ""


@dataclass(frozen=True)
class Poll:
    """Asks a device that has not answered for its status."""

    stamp: Stamp


@dataclass(frozen=True)
class Notice:
    """One of a device's troubles, with no text of its own: see `core.notices`. `time` is in Unix seconds."""

    kind: str
    numbers: tuple[int, ...] = ()
    error: str = ""
    place: str = ""
    time: int = 0


@dataclass(frozen=True)
class Status:
    """Where a device stands. `round` is -1 if it needs a snapshot. `poll` echoes the poll that asked.

    `obstacle` is why it declines, and `findings` what is amiss in its data. Only old clients fill `reason`.
    """

    boot: int
    run: int
    state: Literal["ready", "fetching", "declined"]
    round: int
    poll: Stamp | None = None
    reason: str = ""
    obstacle: Notice | None = None
    findings: tuple[Notice, ...] = ()


@dataclass(frozen=True)
class Departure:
    """A device's last will, and its goodbye."""

    boot: int


@dataclass(frozen=True)
class EnergySource:
    """`covers` says what is inside the measurement, such as the CPU package or the whole board."""

    name: str
    covers: str
    estimated: bool = False


@dataclass(frozen=True)
class Health:
    """What someone with no screen on the device needs to know about it. Only old clients send `crash` and `log`."""

    version: str
    board: str
    rows: int | None = None
    crash: str = ""
    log: str = ""
    energy_source: EnergySource | None = None
    last_crash: Notice | None = None
    journal: tuple[Notice, ...] = ()


@dataclass(frozen=True)
class Span:
    """One kind of activity since the last answer. `millijoules` is None where the meter cannot resolve it.

    A browser knows neither its CPU time nor its RSS.
    """

    wall_us: int
    cpu_us: int | None
    peak_rss_kib: int | None
    millijoules: int | None = None


@dataclass(frozen=True)
class Energy:
    """Since the last report that had any, so that spans too short to resolve still add up."""

    millijoules: int
    metered_ms: int
    idle_milliwatts: int | None = None


@dataclass(frozen=True)
class Usage:
    """What an answer cost. Bytes are totals since the process joined the run, so a lost answer loses none.

    `work` is training or evaluating, and `setup` is fetching and loading the bundle and reading the data.
    `transfer` is all the rest: sending, receiving and waiting.
    """

    bytes_up: int
    bytes_down: int
    catch_up_bytes: int = 0
    catch_up: Span | None = None
    work: Span | None = None
    transfer: Span | None = None
    swap_kib: int | None = None
    temperature_c: int | None = None
    throttled: int | None = None
    energy: Energy | None = None
    setup: Span | None = None

    @property
    def spans(self) -> dict[str, Span]:
        named = {"catch_up": self.catch_up, "work": self.work, "transfer": self.transfer, "setup": self.setup}
        return {name: span for name, span in named.items() if span}


@dataclass(frozen=True)
class Update:
    stamp: Stamp
    usage: Usage
    rows: int
    loss: float
    loss_before: float
    steps: int
    vectors: dict[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class ClassCounts:
    """Counts for one class: rows that have it, rows predicted as it, and rows that are both."""

    label: int
    actual: int
    predicted: int
    correct: int


@dataclass(frozen=True)
class Score:
    """The global model on rows that were never trained on."""

    stamp: Stamp
    usage: Usage
    rows: int
    loss: float
    tallies: tuple[ClassCounts, ...] = ()


@dataclass(frozen=True)
class Proof:
    """The digest that a device ends the run with."""

    stamp: Stamp
    usage: Usage
    digest: bytes


@dataclass(frozen=True)
class Profile:
    """The device's own test of the memory claim, as JSON."""

    stamp: Stamp
    usage: Usage
    json: str


@dataclass(frozen=True)
class Offer:
    """Stands in for a message too large to send: the receiver fetches it under `name`."""

    name: str
    size: int


@dataclass(frozen=True)
class Fetch:
    name: str
    offset: int
    size: int


@dataclass(frozen=True)
class Chunk:
    """Empty `data` says that the sender no longer has `name`."""

    name: str
    offset: int
    data: bytes


Answer = Update | Score | Proof | Profile
Message = Announcement | Invitation | Poll | Status | Departure | Answer | Offer | Fetch | Chunk | Health

# A message's place here is its number on the wire: only append.
_KINDS = (Announcement, Invitation, Poll, Status, Departure, Update, Score, Proof, Offer, Fetch, Chunk, Health, Profile)


def encode(message: Message) -> bytes:
    packer = msgpack.Packer(default=field_values, use_single_float=True, buf_size=1024)
    return packer.pack([PROTOCOL, _KINDS.index(type(message)), *field_values(message)])


def decode(payload: bytes | bytearray) -> Message:
    try:
        plain = msgpack.unpackb(payload, max_array_len=1 << 16, max_map_len=64, max_str_len=1 << 16)
        if type(plain) is not list or len(plain) < 2 or type(plain[0]) is not int:
            raise ValueError("no version and kind")
        if plain[0] != PROTOCOL:
            raise PeerError(
                "version",
                f"the peer speaks protocol {plain[0]}, not {PROTOCOL}: install one edgemapo on both",
            )
        if type(plain[1]) is not int or not 0 <= plain[1] < len(_KINDS):
            raise ValueError("unknown kind")
        return parse(_KINDS[plain[1]], plain[2:])
    except (ValueError, msgpack.UnpackException) as error:
        raise PeerError("malformed", f"not a message ({error})") from None


def snapshot_name(run: int, round: int) -> str:
    return f"weights-{run}-{round}"


def bundle_name(sha256: bytes) -> str:
    return f"bundle-{sha256.hex()[:16]}"
