"""What devices spent: by device, and by the fleet as the run went on."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from typing import Any

from ...core.manifest import Manifest
from ..store.database import Store
from ..store.tables.answers import Spending
from ..store.tables.energy import SourceTotal
from ..store.tables.stages import StageEnergy

RunningTotal = dict[int, float | None]  # after each round in which it changed, the oldest first
ENERGY_KINDS = {"measured": False, "estimated": True}
_NO_ENERGY = {
    "energy_joules": None,
    "energy_above_idle_joules": None,
    "energy_metered_s": None,
    "energy_source": "unknown",
    "energy_covers": None,
    "energy_estimated": None,
}
_WALL_PLUG = re.compile(r"\b(wall|plug|tasmota|shelly)\b", re.IGNORECASE)


def fedavg_bytes(manifest: Manifest) -> int:
    """What FedAvg sends each way for one update: the trainable weights and running statistics, as float32."""
    return 4 * sum(tensor.size for tensor in manifest.tensors if tensor.role != "frozen")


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
    for kind, estimated in ENERGY_KINDS.items():
        joules = [device["energy_joules"] for device in devices.values() if device["energy_estimated"] is estimated]
        result |= {f"{kind}_joules": sum(joules) if joules else None, f"{kind}_devices": len(joules)}
    return result | {"unknown_devices": sum(device["energy_joules"] is None for device in devices.values())}


def costs_until(store: Store, rounds: list[int], sources: Iterable[SourceTotal]) -> list[dict[str, Any]]:
    """What the whole fleet had spent by the end of each of `rounds`: in all, and on training alone."""
    elapsed_s, training_s = {} if store.facts.simulated else _elapsed_s(store), store.rounds.training_s()
    points: list[dict[str, Any]] = [
        {"time_s": elapsed_s.get(round), "training_time_s": training_s.get(round)} for round in rounds
    ]
    for key, totals in (_running_bytes(store) | _running_joules(store, sources)).items():
        changed_at = list(totals)
        for round, point in zip(rounds, points, strict=True):
            count = bisect_right(changed_at, round)
            point[key] = totals[changed_at[count - 1]] if count else None
    return points


def _running_bytes(store: Store) -> dict[str, RunningTotal]:
    every, training = RunningTotal(), RunningTotal()
    total, training_total = 0, 0
    for spent in store.answers.bytes_by_round():
        total += spent.all
        training_total = None if training_total is None or spent.training is None else training_total + spent.training
        every[spent.round], training[spent.round] = total, training_total
    return {"bytes": every, "training_bytes": training}


def _running_joules(store: Store, sources: Iterable[SourceTotal]) -> dict[str, RunningTotal]:
    by_round, running = store.energy.by_round(sources), {}
    for kind, estimated in ENERGY_KINDS.items():
        every = running[f"{kind}_joules"] = RunningTotal()
        training = running[f"training_{kind}_joules"] = RunningTotal()
        total, training_total = 0.0, StageEnergy()
        for spent in (each for each in by_round if each.estimated is estimated):
            total, training_total = total + spent.joules, training_total.plus(spent.training)
            every[spent.round], training[spent.round] = total, training_total.known_joules
    return running


def _elapsed_s(store: Store) -> dict[int, float]:
    """Only commits are timed, so the first round is taken to have lasted as long as its slowest training."""
    times = store.rounds.commit_times()
    first_s = store.answers.slowest_training_s(round=1) or 0
    began = times[min(times)] - first_s if times else 0
    return {round: time - began for round, time in times.items()}
