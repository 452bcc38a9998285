"""Sets the two sides against each other, and against the targets."""

import math

from benchmarks.photos_against_flower.case import TARGET
from benchmarks.photos_against_flower.costs import Side
from benchmarks.shared.tables import Ratio, Target

_MOST_RSS_BYTES = 130 * 2**20
_UNITS = {"MiB": (2**-20, ",.1f"), "MB": (1e-6, ",.2f"), "s": (1, ",.1f"), "%": (100, ".1f"), "rounds": (1, "d")}


def _ratio(figure: str, first: float, second: float, unit: str, target: Target | None = None) -> Ratio:
    scale, form = _UNITS[unit]
    return Ratio(
        "DINOv2-small", figure, f"{first * scale:{form}} / {second * scale:{form}} {unit}", first / second, target
    )


def ratios(flower: Side, ours: Side, *, model_bytes: int) -> list[Ratio]:
    """`model_bytes` is the size of the whole state dict."""
    theirs, own = flower.at_target, ours.at_target

    def to_target(figure: str, first: float, second: float, unit: str, target: Target | None = None) -> Ratio:
        ratio = _ratio(f"{figure}, Flower / ours", first, second, unit, target)
        if own.accuracy < TARGET:
            return ratio._replace(measured=f"{ratio.measured}; ours fell short", value=math.nan)
        if theirs.accuracy < TARGET:
            return ratio._replace(measured=f"{ratio.measured}; a lower bound, as Flower fell short")
        return ratio

    return [
        _ratio("Peak RSS, Flower / ours", flower.peak_rss_bytes, ours.peak_rss_bytes, "MiB", (">=", 5)),
        _ratio("Peak RSS, ours / its limit", ours.peak_rss_bytes, _MOST_RSS_BYTES, "MiB", ("<", 1)),
        to_target(f"CPU time to {TARGET:.0%}", theirs.cpu_s, own.cpu_s, "s", (">=", 10)),
        to_target(f"Uploaded to {TARGET:.0%}", theirs.bytes_up, own.bytes_up, "MB", (">=", 10)),
        to_target("Computed: if it sent all weights", theirs.updates * model_bytes, own.bytes_up, "MB"),
        to_target("Downloaded, model or bundle too", theirs.bytes_down, own.bytes_down, "MB"),
        to_target(f"Rounds to {TARGET:.0%}", theirs.round, own.round, "rounds"),
        _ratio("Accuracy at that round, Flower / ours", theirs.accuracy, own.accuracy, "%"),
    ]
