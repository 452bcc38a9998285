"""Memory against MAPO's claim: what was computed, what was measured, and the devices' own profiles."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from ...core.protocol.schema import parse
from ..store.database import Store
from .costs import fedavg_bytes

_MOST_CASES, _MOST_VERDICTS, _MOST_CHARACTERS = 40, 12, 600


@dataclass(frozen=True)
class MeasuredCase:
    name: str
    k: int | None
    peak_rss_bytes: int | None
    step_s: float | None

    def __post_init__(self) -> None:
        if not all(0 <= (amount or 0) < 2**60 for amount in (self.k, self.peak_rss_bytes, self.step_s)):
            raise ValueError("an amount is out of range")


@dataclass(frozen=True)
class ClaimShare:
    claim: str
    holds: bool | None
    text: str


def _shortened(value: object) -> object:
    return value[:_MOST_CHARACTERS] if isinstance(value, str) else value


def read_profile(text: str) -> dict[str, Any] | None:
    """The fields that we show of a device's profile, or None if it is not well formed."""

    def records(kind: type, rows: Any, most: int) -> list[dict[str, Any]]:
        known = ({key: _shortened(row.get(key)) for key in kind.__dataclass_fields__} for row in rows[:most])
        return [asdict(parse(kind, row)) for row in known]

    try:
        plain = json.loads(text)
        return {
            "cases": records(MeasuredCase, plain["cases"], _MOST_CASES),
            "verdicts": records(ClaimShare, plain["verdicts"], _MOST_VERDICTS),
        }
    except ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError:
        return None


def memory_claim(store: Store, devices: dict[str, dict[str, Any]]) -> dict[str, Any]:
    bundle, layout = store.bundle, store.settings.layout
    peaks = [device["peak_rss_bytes"] for device in devices.values() if device["peak_rss_bytes"]]
    return {
        "computed_bytes": bundle.manifest.memory(layout),
        "dense_projection_bytes": bundle.layout(layout).k * fedavg_bytes(bundle.manifest),
        "least_peak_rss_bytes": min(peaks, default=None),
        "most_peak_rss_bytes": max(peaks, default=None),
        "profiles": {name: read_profile(text) for name, text in store.devices.profiles().items()},
    }
