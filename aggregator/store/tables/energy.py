"""What meters and smart plugs have reported. A device may have several sources, so a sum names those that count."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from ....core.protocol.messages import EnergySource
from .connection import RunConnection

# The rows of `energy` that come from the chosen sources. Its parameter comes from `sources_parameter`.
CHOSEN_ENERGY = """
energy WHERE (device, source, covers, estimated) IN (
    SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]'),
        json_extract(value, '$[3]') FROM json_each(?))
"""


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


def sources_parameter(sources: Iterable[SourceTotal]) -> str:
    return json.dumps([[each.device, each.source, each.covers, each.estimated] for each in sources])


class EnergyReadings:
    def __init__(self, db: RunConnection) -> None:
        self._db = db

    def add(
        self,
        round: int,
        device: str,
        source: EnergySource,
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
        )

    def by_source(self) -> list[SourceTotal]:
        query = """SELECT device, source, covers, estimated, total(joules), total(metered_s),
            sum(joules - above_idle_joules) / sum(iif(above_idle_joules IS NULL, 0, metered_s))
            FROM energy GROUP BY device, source, covers, estimated"""
        return [
            SourceTotal(device, source, covers, bool(estimated), joules, metered_s, idle_watts)
            for device, source, covers, estimated, joules, metered_s, idle_watts in self._db.execute(query)
        ]

    def by_round(self, sources: Iterable[SourceTotal]) -> list[RoundEnergy]:
        """The fleet's energy from `sources`, with measurements and estimates apart."""
        query = f"SELECT round, estimated, total(joules) FROM {CHOSEN_ENERGY} GROUP BY round, estimated"
        rows = self._db.execute(query, (sources_parameter(sources),))
        return [RoundEnergy(round, bool(estimated), joules) for round, estimated, joules in rows]
