"""What meters and smart plugs have reported. A device may have several sources, so a sum names those that count."""

import itertools
import json
from collections.abc import Iterable
from typing import NamedTuple

from ....core.protocol.messages import EnergySource
from .connection import RunConnection
from .stages import STAGES, Portion, Stage, StageEnergy

# Seconds whose energy the meter could not tell from another stage's.
UNRESOLVED_S = "iif(resolved, 0, metered_s)"
_STAGE_ENERGY = ("joules", "metered_s", UNRESOLVED_S)


def chosen_energy(db: RunConnection) -> str:
    """SQL for the rows of `energy` that come from the chosen sources. Its parameter comes from `sources_parameter`.

    The rows that 0.1.0 stored have no stage.
    """
    return f"""{db.having_columns("energy", ["stage", "resolved"])} WHERE (device, source, covers, estimated) IN (
        SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]'),
            json_extract(value, '$[3]') FROM json_each(?))"""


class SourceTotal(NamedTuple):
    """All that one source has reported for one device. `idle_watts` is a mean over the readings that had it."""

    device: str
    source: str
    covers: str
    estimated: bool
    joules: float
    metered_s: float
    idle_watts: float | None


class RoundEnergy(NamedTuple):
    round: int
    estimated: bool
    joules: float
    training: StageEnergy


def sources_parameter(sources: Iterable[SourceTotal]) -> str:
    return json.dumps([[each.device, each.source, each.covers, each.estimated] for each in sources])


def _stage_totals(stage: Stage) -> str:
    """SQL for a `StageEnergy`. Time that has no stage may be this one's."""
    sums = (f"total({each}) FILTER (WHERE coalesce(stage, '{stage}') = '{stage}')" for each in _STAGE_ENERGY)
    return ", ".join(sums)


class EnergyReadings:
    def __init__(self, db: RunConnection) -> None:
        self._db = db

    def add(
        self,
        round: int,
        device: str,
        source: EnergySource,
        portion: Portion,
        *,
        joules: float,
        metered_s: float,
        idle_watts: float | None,
    ) -> None:
        """Energy spent over `metered_s` seconds that ended during `round`."""
        self._db.replace(
            "energy",
            round=round,
            device=device,
            source=source.name,
            covers=source.covers,
            estimated=source.estimated,
            joules=joules,
            metered_s=metered_s,
            above_idle_joules=None if idle_watts is None else joules - idle_watts * metered_s,
            **portion._asdict(),
        )

    def by_source(self) -> list[SourceTotal]:
        query = """SELECT device, source, covers, estimated, total(joules), total(metered_s),
            sum(joules - above_idle_joules) / sum(iif(above_idle_joules IS NULL, 0, metered_s))
            FROM energy GROUP BY device, source, covers, estimated"""
        return [
            SourceTotal(device, source, covers, bool(estimated), joules, metered_s, idle_watts)
            for device, source, covers, estimated, joules, metered_s, idle_watts in self._db.execute(query)
        ]

    def by_stage(self, sources: Iterable[SourceTotal]) -> dict[str, dict[Stage, StageEnergy]]:
        """Each device's energy from `sources`."""
        query = f"SELECT device, {', '.join(map(_stage_totals, STAGES))} FROM {chosen_energy(self._db)} GROUP BY device"
        by_device = {}
        for device, *sums in self._db.execute(query, (sources_parameter(sources),)):
            totals = map(StageEnergy._make, itertools.batched(sums, len(StageEnergy._fields), strict=True))
            by_device[device] = dict(zip(STAGES, totals, strict=True))
        return by_device

    def by_round(self, sources: Iterable[SourceTotal]) -> list[RoundEnergy]:
        """The fleet's energy from `sources`, with measurements and estimates apart. The oldest first."""
        query = f"""SELECT round, estimated, total(joules), {_stage_totals("training")}
            FROM {chosen_energy(self._db)} GROUP BY round, estimated ORDER BY round"""
        return [
            RoundEnergy(round, bool(estimated), joules, StageEnergy(*training))
            for round, estimated, joules, *training in self._db.execute(query, (sources_parameter(sources),))
        ]
