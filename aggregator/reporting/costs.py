"""What devices spent: by device, and by the fleet as the run went on. SQLite does the adding, so memory stays flat."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from ...core.protocol.messages import Phase
from ..store.database import Store
from ..store.thinning import THROTTLED, UNDER_VOLTAGE, mean

SPANS = ("catch_up", "training", "evaluating", "transfer")
NO_ENERGY = {
    "energy_joules": None,
    "energy_above_idle_joules": None,
    "energy_metered_s": None,
    "energy_source": "unknown",
    "energy_covers": None,
    "energy_estimated": None,
}
# Joins `energy` to the one source that counts for each device. Its parameter comes from `chosen_sources`.
CHOSEN_ENERGY = """
energy WHERE (device, source, covers, estimated) IN (
    SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]'),
        json_extract(value, '$[3]') FROM json_each(?))
"""
_WALL_PLUG = re.compile(r"\b(wall|plug|tasmota|shelly)\b", re.IGNORECASE)


def span_columns() -> dict[tuple[str, str], str]:
    """SQL over `answers` for each span and figure. Sums are of floats, which no device can overflow."""
    columns = {}
    for span in SPANS:
        phase = {"training": Phase.TRAIN, "evaluating": Phase.EVALUATE}.get(span)
        prefix, only = (span, "") if phase is None else ("work", f" FILTER (WHERE phase = {phase})")
        columns[span, "wall_s"] = f"sum({prefix}_wall_us / 1e6){only}"
        columns[span, "cpu_s"] = f"sum({prefix}_cpu_us / 1e6){only}"
        columns[span, "peak_rss_bytes"] = f"1024 * max({prefix}_peak_rss_kib){only}"
        columns[span, "joules"] = f"sum({prefix}_millijoules / 1e3){only}"
    return columns


def spending_by_device(store: Store) -> dict[str, dict[str, Any]]:
    """Spans, swap, heat and mean weight. A device that has never answered gets None for each."""
    spans = span_columns()
    plain = {
        "catch_up_bytes": "CAST(total(catch_up_bytes) AS INTEGER)",
        "peak_swap_bytes": "1024 * max(swap_kib)",
        "peak_temperature_c": "max(temperature_c)",
        "throttled_answers": f"sum({THROTTLED})",
        "under_voltage_answers": f"sum({UNDER_VOLTAGE})",
        "mean_weight": mean("weight"),
    }

    def shaped(values: Iterable[Any]) -> dict[str, Any]:
        figures = dict(zip([*plain, *spans], values, strict=True))
        by_span = {span: {key: figures[of, key] for of, key in spans if of == span} for span in SPANS}
        return {key: figures[key] for key in plain} | {"spans": by_span}

    query = f"SELECT device, {', '.join([*plain.values(), *spans.values()])} FROM answers GROUP BY device"
    found = {device: shaped(values) for device, *values in store.db.execute(query)}
    return defaultdict(lambda: shaped([None] * (len(plain) + len(spans))), found)


def energy_by_device(store: Store) -> dict[str, dict[str, Any]]:
    """One source for each device: measured before estimated, then a wall plug, then the one that metered longest."""
    sources = store.all(
        """SELECT device, source, covers, estimated, total(joules) AS joules, total(metered_s) AS metered_s,
            sum(joules - above_idle_joules) / sum(iif(above_idle_joules IS NULL, 0, metered_s)) AS idle_watts
        FROM energy GROUP BY device, source, covers, estimated"""
    )

    def merit(row: dict[str, Any]) -> tuple[bool, bool, float]:
        return not row["estimated"], bool(_WALL_PLUG.search(f"{row['source']} {row['covers']}")), row["metered_s"]

    return {
        row["device"]: {
            "energy_joules": row["joules"],
            # Readings from before the idle power was known take the mean of the others'.
            "energy_above_idle_joules": (
                None if row["idle_watts"] is None else row["joules"] - row["idle_watts"] * row["metered_s"]
            ),
            "energy_metered_s": row["metered_s"],
            "energy_source": row["source"],
            "energy_covers": row["covers"],
            "energy_estimated": bool(row["estimated"]),
        }
        for row in sorted(sources, key=merit)
    }


def chosen_sources(devices: dict[str, dict[str, Any]]) -> str:
    keys = ("energy_source", "energy_covers", "energy_estimated")
    return json.dumps([[name, *(device[key] for key in keys)] for name, device in devices.items()])


def fleet_energy(devices: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Measured and estimated joules apart, each with how many devices it covers."""
    result: dict[str, Any] = {}
    for kind, estimated in (("measured", False), ("estimated", True)):
        joules = [device["energy_joules"] for device in devices.values() if device["energy_estimated"] is estimated]
        result |= {f"{kind}_joules": sum(joules) if joules else None, f"{kind}_devices": len(joules)}
    return result | {"unknown_devices": sum(device["energy_joules"] is None for device in devices.values())}


def costs_until(store: Store, rounds: list[int], devices: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
    """What the whole fleet had spent by the end of each of `rounds`, which ascend."""
    query = "SELECT round, CAST(total(bytes_up) + total(bytes_down) AS INTEGER) FROM answers GROUP BY round"
    amounts: dict[str, dict[int, float]] = {"bytes": dict(store.db.execute(query).fetchall())}
    amounts |= {"measured_joules": {}, "estimated_joules": {}}
    query = f"SELECT round, estimated, total(joules) FROM {CHOSEN_ENERGY} GROUP BY round, estimated"
    for round, estimated, joules in store.db.execute(query, (chosen_sources(devices),)):
        amounts["estimated_joules" if estimated else "measured_joules"][round] = joules
    elapsed = {} if store.fact("simulated") else _elapsed_s(store)
    points: list[dict[str, Any]] = [{"time_s": elapsed.get(round)} for round in rounds]
    for key, by_round in amounts.items():
        pending, total = sorted(by_round, reverse=True), None
        for round, point in zip(rounds, points, strict=True):
            while pending and pending[-1] <= round:
                total = (total or 0) + by_round[pending.pop()]
            point[key] = total
    return points


def _elapsed_s(store: Store) -> dict[int, float]:
    """Only commits are timed, so the first round is taken to have lasted as long as its slowest training."""
    times = dict(store.db.execute("SELECT round, time FROM rounds WHERE time IS NOT NULL").fetchall())
    first_s = store.one("SELECT max(work_wall_us) / 1e6 FROM answers WHERE round = 1 AND phase = ?", Phase.TRAIN) or 0
    began = times[min(times)] - first_s if times else 0
    return {round: time - began for round, time in times.items()}
