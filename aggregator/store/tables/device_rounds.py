"""Answers, scores and energy joined into one record for each device and round."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ....core.protocol.messages import Phase
from .answers import answers_table, span_columns
from .connection import RunConnection
from .energy import UNRESOLVED_S, SourceTotal, chosen_energy, sources_parameter
from .stages import MOST_UNRESOLVED, STAGES, Stage


class DeviceRound(NamedTuple):
    """The names of the fields are those of the columns of `report --csv`."""

    round: int
    device: str
    updates: int | None
    training_rows: int | None
    training_loss: float | None
    weight: float | None
    bytes_up: float | None
    bytes_down: float | None
    catch_up_bytes: float | None
    catch_up_wall_s: float | None
    catch_up_cpu_s: float | None
    catch_up_peak_rss_bytes: int | None
    catch_up_joules: float | None
    training_wall_s: float | None
    training_cpu_s: float | None
    training_peak_rss_bytes: int | None
    training_joules: float | None
    evaluating_wall_s: float | None
    evaluating_cpu_s: float | None
    evaluating_peak_rss_bytes: int | None
    evaluating_joules: float | None
    transfer_wall_s: float | None
    transfer_cpu_s: float | None
    transfer_peak_rss_bytes: int | None
    transfer_joules: float | None
    swap_bytes: int | None
    temperature_c: int | None
    throttled_bits: int | None
    accuracy: float | None
    held_out_loss: float | None
    energy_joules: float | None
    energy_above_idle_joules: float | None
    energy_metered_s: float | None
    setup_wall_s: float | None
    setup_cpu_s: float | None
    setup_peak_rss_bytes: int | None
    setup_joules: float | None
    stage_setup_bytes: float | None
    stage_profiling_bytes: float | None
    stage_idling_bytes: float | None
    stage_training_bytes: float | None
    stage_setup_joules: float | None
    stage_profiling_joules: float | None
    stage_idling_joules: float | None
    stage_training_joules: float | None


_ANSWERED = {
    "updates": f"sum(merged) FILTER (WHERE phase = {Phase.TRAIN})",
    "training_rows": f"max(rows) FILTER (WHERE phase = {Phase.TRAIN})",
    "training_loss": f"max(loss) FILTER (WHERE phase = {Phase.TRAIN})",
    "weight": "max(weight)",
    **{name: f"sum({name})" for name in ("bytes_up", "bytes_down", "catch_up_bytes")},
    **{f"stage_{stage}_bytes": f"sum({stage}_bytes)" for stage in STAGES},
    **span_columns(),
    "swap_bytes": "1024 * max(swap_kib)",
    "temperature_c": "max(temperature_c)",
    "throttled_bits": "max(throttled)",
}


def _stage_joules(stage: Stage) -> str:
    """SQL for `StageEnergy.known_joules`."""
    only = f"FILTER (WHERE stage = '{stage}')"
    is_known = f"sum({UNRESOLVED_S}) {only} <= {MOST_UNRESOLVED} * sum(metered_s) {only}"
    return f"iif({is_known}, sum(joules) {only}, NULL) AS stage_{stage}_joules"


def device_rounds(db: RunConnection, sources: Iterable[SourceTotal]) -> Iterator[DeviceRound]:
    """A meter may report in a round that its device sat out, so the rows are those of either table."""
    query = f"""
    WITH answered AS (
        SELECT round, device, {", ".join(f"{sql} AS {name}" for name, sql in _ANSWERED.items())}
        FROM {answers_table(db)} GROUP BY round, device),
    spent AS (
        SELECT round, device, sum(joules) AS energy_joules, sum(above_idle_joules) AS energy_above_idle_joules,
            sum(metered_s) AS energy_metered_s, {", ".join(map(_stage_joules, STAGES))}
        FROM {chosen_energy(db)} GROUP BY round, device),
    scored AS (SELECT round, device, accuracy, loss AS held_out_loss FROM scores)
    SELECT {", ".join(DeviceRound._fields)}
    FROM (SELECT round, device FROM answered UNION SELECT round, device FROM spent)
    LEFT JOIN answered USING (round, device) LEFT JOIN spent USING (round, device)
    LEFT JOIN scored USING (round, device)
    ORDER BY round, device
    """
    return map(DeviceRound._make, db.execute(query, (sources_parameter(sources),)))
