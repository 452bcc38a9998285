"""What devices spent: by device, and by the fleet as the run went on."""

import re
from collections.abc import Iterable
from typing import Any

from ..store.database import Store
from ..store.tables.answers import Spending
from ..store.tables.energy import SourceTotal

_NO_ENERGY = {
    "energy_joules": None,
    "energy_above_idle_joules": None,
    "energy_metered_s": None,
    "energy_source": "unknown",
    "energy_covers": None,
    "energy_estimated": None,
}
_WALL_PLUG = re.compile(r"\b(wall|plug|tasmota|shelly)\b", re.IGNORECASE)


def spending_figures(spending: Spending | None) -> dict[str, Any]:
    """Spans, swap, heat and mean weight, as a report names them. A device that never answered gets None for each."""
    spending = spending or Spending()
    return spending._asdict() | {"spans": {span: totals._asdict() for span, totals in spending.spans.items()}}


def energy_by_device(store: Store) -> dict[str, SourceTotal]:
    """One source for each device: measured before estimated, then a wall plug, then the one that metered longest."""

    def merit(total: SourceTotal) -> tuple[bool, bool, float]:
        return not total.estimated, bool(_WALL_PLUG.search(f"{total.source} {total.covers}")), total.metered_s

    return {total.device: total for total in sorted(store.energy.by_source(), key=merit)}


def energy_figures(total: SourceTotal | None) -> dict[str, Any]:
    """A device's energy, as a report names it."""
    if total is None:
        return _NO_ENERGY
    return {
        "energy_joules": total.joules,
        # Readings from before the idle power was known take the mean of the others'.
        "energy_above_idle_joules": (
            None if total.idle_watts is None else total.joules - total.idle_watts * total.metered_s
        ),
        "energy_metered_s": total.metered_s,
        "energy_source": total.source,
        "energy_covers": total.covers,
        "energy_estimated": total.estimated,
    }


def fleet_energy(devices: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Measured and estimated joules apart, each with how many devices it covers."""
    result: dict[str, Any] = {}
    for kind, estimated in (("measured", False), ("estimated", True)):
        joules = [device["energy_joules"] for device in devices.values() if device["energy_estimated"] is estimated]
        result |= {f"{kind}_joules": sum(joules) if joules else None, f"{kind}_devices": len(joules)}
    return result | {"unknown_devices": sum(device["energy_joules"] is None for device in devices.values())}


def costs_until(store: Store, rounds: list[int], sources: Iterable[SourceTotal]) -> list[dict[str, Any]]:
    """What the whole fleet had spent by the end of each of `rounds`, which ascend."""
    amounts: dict[str, dict[int, float]] = {"bytes": dict(store.answers.bytes_by_round())}
    amounts |= {"measured_joules": {}, "estimated_joules": {}}
    for spent in store.energy.by_round(sources):
        amounts["estimated_joules" if spent.estimated else "measured_joules"][spent.round] = spent.joules
    elapsed = {} if store.facts.simulated else _elapsed_s(store)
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
    times = store.rounds.commit_times()
    first_s = store.answers.slowest_training_s(round=1) or 0
    began = times[min(times)] - first_s if times else 0
    return {round: time - began for round, time in times.items()}
