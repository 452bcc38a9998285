"""The settings of a run, and the presets that fill them in."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any, Literal

from ..core.bundle import Bundle, kind_of
from ..core.codec import BITS
from ..core.errors import UserError, check_known
from ..core.schema import parse


def _setting(default: Any, meaning: str, least: float | None = None, most: float = math.inf) -> Any:
    return field(default=default, metadata={"meaning": meaning, "least": least, "most": most})


@dataclass(frozen=True)
class Settings:
    """The defaults here are the `default` preset."""

    preset: str = _setting("default", "The preset that the other settings start from.")
    layout: str = _setting("default", "Which of the bundle's layouts to train.")
    k: int = _setting(0, "One of the sizes of B that the bundle offers; 0 is its usual one.", 0)
    rounds: int = _setting(200, "Rounds in all.", 0)
    seed: int = _setting(0, "Seeds A, the cohorts, the batches and the rounding.", 0, 2**32)
    min_devices: int = _setting(0, "Devices to wait for; 0 starts two seconds after the first.", 0)
    per_round: int = _setting(0, "Devices sampled in a round; 0 is all that are online.", 0)
    quorum: float = _setting(0.5, "The share of a cohort that must answer.", 0, 1)
    deadline_s: float = _setting(60.0, "How long to wait for answers. It doubles while rounds miss quorum.", 0.01)
    evaluate_every: int = _setting(10, "Rounds between evaluations; 0 evaluates only at the end.", 0)
    steps: int = _setting(5, "Local steps in a round.", 1, 1e6)
    rate: float = _setting(0.0, "The local step size; 0 takes the bundle's.", 0, 1e6)
    clip: float = _setting(0.0, "The furthest that one local step moves the weights; 0 is no bound.", 0, 1e6)
    server_rate: float = _setting(2.0, "Multiplies the mixed update.", 0, 1e3)
    schedule: Literal["cosine", "constant"] = _setting("cosine", "How the step size falls over the run.")
    bits_up: int = _setting(4, "Bits per number of an uploaded B: 2 to 8, or 32.")
    bits_down: int = _setting(4, "Bits per number of the mixed B: 2 to 8, or 32.")
    weighting: Literal["entropy", "rows", "uniform"] = _setting("entropy", "How updates are weighted.")
    tau: float = _setting(1.0, "The temperature of the entropy weights.", 1e-6)
    guards: bool = _setting(True, "Cap each device's weight, row count and update length.")
    profile: bool = _setting(False, "Have every device test the memory claim before the first round.")

    def __post_init__(self) -> None:
        for setting in dataclasses.fields(self):
            least, most, value = (
                setting.metadata["least"],
                setting.metadata["most"],
                getattr(self, setting.name),
            )
            if least is not None and not least <= value <= most:
                wanted = f"at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
                raise UserError(f"{setting.name} is {value}. It must be {wanted}.")
        if self.bits_up not in BITS or self.bits_down not in BITS:
            raise UserError("bits_up and bits_down must each be 2 to 8, or 32.")


_PLAIN = {"bits_up": 32, "bits_down": 32, "server_rate": 1.0, "guards": False, "clip": 0.0}
PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {**_PLAIN, "layout": "paper", "weighting": "uniform"},
    "fedavg": {**_PLAIN, "layout": "fedavg", "weighting": "rows"},
}

# These name the run's log, so a resumed run keeps them.
_FIXED = ("preset", "k", "seed")


def resolve(bundle: Bundle, chosen: dict[str, Any], stored: dict[str, Any] | None = None) -> Settings:
    """The preset, or the `stored` settings of a resumed run, overlaid with what the user has `chosen`."""
    chosen = {name: value for name, value in chosen.items() if value is not None}
    for name in chosen:
        check_known(name, [setting.name for setting in dataclasses.fields(Settings)], "a setting")
    check_known(preset := chosen.get("preset", "default"), PRESETS, "a preset")
    for name in _FIXED:
        if stored and chosen.get(name, stored[name]) != stored[name]:
            raise UserError(
                f"This run began with {name} {stored[name]}, not {chosen[name]}. Keep it, or give a new --out."
            )
    try:
        settings = parse(Settings, (stored or PRESETS[preset]) | chosen)
    except ValueError as error:
        raise UserError(f"Bad setting: {error}.") from None
    layout = _sized(bundle, settings.layout, settings.k)
    if stored and layout != stored["layout"]:
        raise UserError(f"This run began with layout {stored['layout']}, not {layout}. Keep it, or give a new --out.")
    return dataclasses.replace(settings, layout=layout, rate=settings.rate or bundle.manifest.rates[layout])


def _sized(bundle: Bundle, layout: str, k: int) -> str:
    """The name of the layout of that kind whose B has about `k` numbers."""
    bundle.layout(layout)
    offered = {name: each.k for name, each in bundle.manifest.layouts.items() if kind_of(name) == kind_of(layout)}
    if not k or layout == "fedavg":
        return layout
    nearest = min(offered, key=lambda name: abs(math.log(offered[name] / k)))
    if not 0.8 <= offered[nearest] / k <= 1.25:
        sizes = ", ".join(map(str, sorted(offered.values())))
        raise UserError(f"{bundle.path} offers k of {sizes}, not {k}. Choose one, or export with --sweep {k}.")
    return nearest
