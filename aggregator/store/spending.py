"""Files what devices spent in the run store."""

from ...core.protocol.messages import EnergySource, Usage
from .database import Store


def usage_columns(usage: Usage) -> dict[str, int | None]:
    """`usage` as columns of the `answers` table."""
    names = ("bytes_up", "bytes_down", "catch_up_bytes", "swap_kib", "temperature_c", "throttled")
    spans = {f"{name}_{key}": value for name, span in usage.spans.items() for key, value in vars(span).items()}
    return {name: getattr(usage, name) for name in names} | spans


def record_energy(
    store: Store,
    round: int,
    device: str,
    source: EnergySource,
    *,
    joules: float,
    metered_s: float,
    idle_watts: float | None,
) -> None:
    """Energy spent over `metered_s` seconds that ended during `round`."""
    store.put(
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
