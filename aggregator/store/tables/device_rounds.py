"""Answers, scores and energy joined into one record for each device and round."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ....core.protocol.messages import Phase
from .answers import span_columns
from .connection import RunConnection
from .energy import CHOSEN_ENERGY, SourceTotal, sources_parameter


class DeviceRound(NamedTuple):
    """The names and order of the fields are those of the columns of `report --csv`."""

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


_ANSWERED = {
    "updates": f"sum(merged) FILTER (WHERE phase = {Phase.TRAIN})",
    "training_rows": f"max(rows) FILTER (WHERE phase = {Phase.TRAIN})",
    "training_loss": f"max(loss) FILTER (WHERE phase = {Phase.TRAIN})",
    "weight": "max(weight)",
    **{name: f"sum({name})" for name in ("bytes_up", "bytes_down", "catch_up_bytes")},
    **span_columns(),
    "swap_bytes": "1024 * max(swap_kib)",
    "temperature_c": "max(temperature_c)",
    "throttled_bits": "max(throttled)",
}
# A meter may report in a round that its device sat out, so the rows are those of either table.
_QUERY = f"""
WITH answered AS (
    SELECT round, device, {", ".join(f"{sql} AS {name}" for name, sql in _ANSWERED.items())}
    FROM answers GROUP BY round, device),
spent AS (
    SELECT round, device, sum(joules) AS energy_joules, sum(above_idle_joules) AS energy_above_idle_joules,
        sum(metered_s) AS energy_metered_s
    FROM {CHOSEN_ENERGY} GROUP BY round, device),
scored AS (SELECT round, device, accuracy, loss AS held_out_loss FROM scores)
SELECT {", ".join(DeviceRound._fields)}
FROM (SELECT round, device FROM answered UNION SELECT round, device FROM spent)
LEFT JOIN answered USING (round, device) LEFT JOIN spent USING (round, device) LEFT JOIN scored USING (round, device)
ORDER BY round, device
"""


def device_rounds(db: RunConnection, sources: Iterable[SourceTotal]) -> Iterator[DeviceRound]:
    return map(DeviceRound._make, db.execute(_QUERY, (sources_parameter(sources),)))
