"""Single values about a run. Each is stored as JSON under a key, which must never change."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from .connection import RunConnection


@dataclass(frozen=True)
class Until:
    """What the text of `--until` meant when it was first given. `time` is in Unix seconds.

    `seen_at` and `seen_steady_s` are what the clock and the steady clock read when `time` was last known to be right.
    """

    text: str = "never"
    time: float | None = None
    accuracy: float | None = None
    seen_at: float | None = None
    seen_steady_s: float | None = None


class _Fact[T]:
    """An attribute that reads and writes one row of `facts`. It is `default` until it is first set."""

    def __init__(self, key: str, default: T, load: Callable[[Any], T] = lambda value: value) -> None:
        self._key, self._default, self._load = key, default, load

    def __get__(self, facts: RunFacts, owner: type) -> T:
        text = facts._db.value("SELECT json FROM facts WHERE name = ?", self._key)
        return self._default if text is None else self._load(json.loads(text))

    def __set__(self, facts: RunFacts, value: T) -> None:
        plain = asdict(value) if isinstance(value, Until) else value
        facts._db.replace("facts", name=self._key, json=json.dumps(plain))


class RunFacts:
    """Assign to an attribute to store it. Changing a list or dict that was read stores nothing."""

    __slots__ = ("_db",)  # so that assigning to a misspelt fact fails

    def __init__(self, db: RunConnection) -> None:
        self._db = db

    # Fixed when the run begins.
    run_id = _Fact[int]("run", 0)
    bundle_sha256 = _Fact[str]("bundle_sha256", "")
    simulated = _Fact[bool]("simulated", False)
    version = _Fact[str | None]("version", None)  # of edgemapo
    split = _Fact[dict[str, Any] | None]("split", None)  # how a simulation dealt the rows to its devices
    data_digest = _Fact[str]("data_digest", "")  # of a simulation's rows

    # What the user chose. `Store.settings` gives the settings as a record.
    settings = _Fact[dict[str, Any] | None]("settings", None)
    inputs = _Fact[dict[str, str]]("inputs", {})  # what else the figures depend on, by name
    every_s = _Fact[float]("every_s", 0)
    until = _Fact[Until | None]("until", None, load=lambda fields: Until(**fields))

    # The course of the run.
    finished = _Fact[bool]("finished", False)
    attempt = _Fact[int]("attempt", -1)  # the last that a stamp has carried; -1 before the first
    turnout = _Fact[float]("turnout", 1.0)  # the usual share of a cohort that answers
    strategy_state = _Fact[Any]("learner", None)  # any JSON value; the store only keeps it

    # The model's history. The log holds the entries after round `log_floor`.
    checkpoints = _Fact[tuple[int, ...]]("checkpoints", (), load=tuple)
    log_floor = _Fact[int]("floor", 0)
    log_floor_bytes = _Fact[int]("floor_bytes", 0)

    # The best evaluation, and how many devices usually take part in one.
    best_round = _Fact[int | None]("best", None)
    usual_scorers = _Fact[float | None]("usual_scorers", None)

    # Up to `thinned_to_round`, only one round in every `thinning_stride` is kept.
    thinned_to_round = _Fact[int | None]("thinned_to", None)
    thinning_stride = _Fact[int | None]("stride", None)
