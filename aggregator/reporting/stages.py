"""Bytes and energy by stage: set-up, profiling, idling and training. What cannot be told apart is None."""

from functools import reduce
from typing import Any

from ..store.database import Store
from ..store.tables.energy import SourceTotal
from ..store.tables.stages import STAGES, Stage, StageEnergy
from .costs import ENERGY_KINDS


class StageCosts:
    """`sources` has the one energy source that counts for each device."""

    def __init__(self, store: Store, sources: dict[str, SourceTotal]) -> None:
        self._bytes = {name: account.bytes_by_stage() for name, account in store.devices.accounts().items()}
        self._sources = {name: source for name, source in sources.items() if name in self._bytes}
        self._energy = store.energy.by_stage(self._sources.values())
        self._was_profiled = bool(store.devices.profiles())

    def of_device(self, name: str) -> dict[Stage, dict[str, Any]]:
        figures, source = {}, self._sources.get(name)
        for stage in STAGES:
            energy = self._energy[name][stage] if source else None
            joules = metered_s = above_idle_joules = None
            if source and energy and (joules := self._joules(stage, energy)) is not None:
                metered_s = energy.metered_s
                above_idle_joules = None if source.idle_watts is None else joules - source.idle_watts * metered_s
            figures[stage] = self._traffic(stage, [name]) | {
                "energy_joules": joules,
                "energy_above_idle_joules": above_idle_joules,
                "energy_metered_s": metered_s,
            }
        return figures

    def of_fleet(self) -> dict[Stage, dict[str, Any]]:
        figures: dict[Stage, dict[str, Any]] = {stage: self._traffic(stage, list(self._bytes)) for stage in STAGES}
        for kind, estimated in ENERGY_KINDS.items():
            names = [name for name, source in self._sources.items() if source.estimated is estimated]
            for stage in STAGES:
                pooled = reduce(StageEnergy.plus, (self._energy[name][stage] for name in names), StageEnergy())
                figures[stage][f"{kind}_joules"] = self._joules(stage, pooled) if names else None
        return figures

    def _traffic(self, stage: Stage, names: list[str]) -> dict[str, Any]:
        known = [by_stage[stage] for name in names if (by_stage := self._bytes[name])]
        if len(known) < len(names):
            return {"bytes_up": None, "bytes_down": None}
        return {"bytes_up": sum(each.up for each in known), "bytes_down": sum(each.down for each in known)}

    def _joules(self, stage: Stage, energy: StageEnergy) -> float | None:
        """A stage that was never metered is unknown, unless it never took place."""
        if stage == "profiling" and not self._was_profiled and not energy.metered_s:
            return 0.0
        return energy.known_joules
