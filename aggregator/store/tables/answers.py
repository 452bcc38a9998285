"""Each accepted answer and what it cost. SQLite does the adding, so memory stays flat.

After thinning, one row may stand for several answers; its `merged` column says how many.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ....core.protocol.messages import Phase, Usage
from .connection import RunConnection
from .stages import STAGES, Stage, StageBytes

SPANS = ("catch_up", "training", "evaluating", "transfer", "setup")
THROTTLED = "coalesce(throttled_answers, throttled & 14 != 0)"  # the higher bits say only "at some time since boot"
UNDER_VOLTAGE = "coalesce(under_voltage_answers, throttled & 1)"
STAGE_COLUMNS = tuple(f"{stage}_bytes" for stage in STAGES)
_USAGE_COLUMNS = ("catch_up_bytes", "swap_kib", "temperature_c", "throttled")
_SINCE_FORMAT_3 = (*STAGE_COLUMNS, "setup_wall_us", "setup_cpu_us", "setup_peak_rss_kib", "setup_millijoules")


class AnswerRecord(NamedTuple):
    round: int
    phase: int
    device: str
    weight: float | None
    bytes_up: int
    bytes_down: int
    catch_up_bytes: int
    catch_up_wall_us: int | None
    transfer_wall_us: int | None


class RoundCohort(NamedTuple):
    """The devices whose updates made `round`, in the order of their names."""

    round: int
    devices: list[str]


class AnswerTotals(NamedTuple):
    bytes_up: float
    bytes_down: float
    devices: int
    updates: float


class RoundBytes(NamedTuple):
    """Both ways, for the whole fleet. `training` is None where some bytes were not divided among stages."""

    round: int
    all: int
    training: int | None


class SpanTotals(NamedTuple):
    wall_s: float | None = None
    cpu_s: float | None = None
    peak_rss_bytes: int | None = None
    joules: float | None = None


class Spending(NamedTuple):
    """One device's figures over the whole run. `spans` has an item for each of `SPANS`."""

    catch_up_bytes: int | None = None
    peak_swap_bytes: int | None = None
    peak_temperature_c: int | None = None
    throttled_answers: int | None = None
    under_voltage_answers: int | None = None
    mean_weight: float | None = None
    spans: dict[str, SpanTotals] = dict.fromkeys(SPANS, SpanTotals())


def answers_table(db: RunConnection) -> str:
    """SQL for the table with today's columns."""
    return db.having_columns("answers", _SINCE_FORMAT_3)


def mean(column: str) -> str:
    """SQL for a mean over answers, some of which may be merged."""
    return f"sum({column} * merged) / sum(merged) FILTER (WHERE {column} NOT NULL)"


def span_columns() -> dict[str, str]:
    """SQL for the `SpanTotals` of each span in turn. Sums are of floats, which no device can overflow."""
    columns = {}
    for span in SPANS:
        phase = {"training": Phase.TRAIN, "evaluating": Phase.EVALUATE}.get(span)
        prefix, only = (span, "") if phase is None else ("work", f" FILTER (WHERE phase = {phase})")
        columns[f"{span}_wall_s"] = f"sum({prefix}_wall_us / 1e6){only}"
        columns[f"{span}_cpu_s"] = f"sum({prefix}_cpu_us / 1e6){only}"
        columns[f"{span}_peak_rss_bytes"] = f"1024 * max({prefix}_peak_rss_kib){only}"
        columns[f"{span}_joules"] = f"sum({prefix}_millijoules / 1e3){only}"
    return columns


class Answers:
    def __init__(self, db: RunConnection) -> None:
        self._db = db

    def add(
        self,
        round: int,
        phase: Phase,
        device: str,
        usage: Usage,
        traffic: Mapping[Stage, StageBytes],
        *,
        rows: int | None = None,
        loss: float | None = None,
        weight: float | None = None,
    ) -> None:
        """`traffic` is the device's since its last stored answer."""
        costs = {name: getattr(usage, name) for name in _USAGE_COLUMNS}
        costs |= {f"{stage}_bytes": sum(traffic.get(stage, ())) for stage in STAGES}
        costs["bytes_up"] = sum(each.up for each in traffic.values())
        costs["bytes_down"] = sum(each.down for each in traffic.values())
        costs |= {f"{name}_{key}": value for name, span in usage.spans.items() for key, value in vars(span).items()}
        self._db.replace(
            "answers", round=round, phase=phase, device=device, rows=rows, loss=loss, weight=weight, **costs
        )

    def records(self, *, after_round: int = -1) -> Iterator[AnswerRecord]:
        """In the order of round, phase and device."""
        query = f"SELECT {', '.join(AnswerRecord._fields)} FROM answers WHERE round > ? ORDER BY round, phase, device"
        return map(AnswerRecord._make, self._db.execute(query, (after_round,)))

    def cohorts(self, *, after_round: int = 0) -> Iterator[RoundCohort]:
        """The oldest first."""
        query = "SELECT round, device FROM answers WHERE phase = ? AND round > ? ORDER BY round, device"
        for round, rows in itertools.groupby(self._db.execute(query, (Phase.TRAIN, after_round)), lambda row: row[0]):
            yield RoundCohort(round, [device for _, device in rows])

    def participants(self) -> set[str]:
        """The devices that have answered at all."""
        return {device for (device,) in self._db.execute("SELECT DISTINCT device FROM answers")}

    def totals(self) -> AnswerTotals:
        query = """SELECT total(bytes_up), total(bytes_down), count(DISTINCT device),
            total(merged) FILTER (WHERE phase = ?) FROM answers"""
        return AnswerTotals(*self._db.execute(query, (Phase.TRAIN,)).fetchone())

    def bytes_by_round(self) -> list[RoundBytes]:
        """The oldest first."""
        query = f"""SELECT round, total(bytes_up) + total(bytes_down), total({" + ".join(STAGE_COLUMNS)}),
            total(training_bytes) FROM {answers_table(self._db)} GROUP BY round ORDER BY round"""
        return [
            RoundBytes(round, int(spent), int(training) if divided == spent else None)
            for round, spent, divided, training in self._db.execute(query)
        ]

    def slowest_training_s(self, round: int) -> float | None:
        query = "SELECT max(work_wall_us) / 1e6 FROM answers WHERE round = ? AND phase = ?"
        return self._db.value(query, round, Phase.TRAIN)

    def spending_by_device(self) -> dict[str, Spending]:
        query = f"""SELECT device, CAST(total(catch_up_bytes) AS INTEGER), 1024 * max(swap_kib), max(temperature_c),
            sum({THROTTLED}), sum({UNDER_VOLTAGE}), {mean("weight")}, {", ".join(span_columns().values())}
            FROM {answers_table(self._db)} GROUP BY device"""
        spending, before_spans = {}, Spending._fields.index("spans")
        for device, *figures in self._db.execute(query):
            spans = map(
                SpanTotals._make, itertools.batched(figures[before_spans:], len(SpanTotals._fields), strict=True)
            )
            spending[device] = Spending._make([*figures[:before_spans], dict(zip(SPANS, spans, strict=True))])
        return spending
