"""The settings of a run, and the presets that fill them in."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any, Literal

from ..core.bundle import Bundle, kind_of
from ..core.errors import UserError, check_known
from ..core.method.codec import BITS
from ..core.protocol.schema import parse

ENDLESS = 10**9  # the rounds of a run that only `--until` ends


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
    spare: float = _setting(1.0, "Sample up to this share more, to make up for devices that drop out.", 0, 100)
    tenure: int = _setting(1, "Rounds for which a sampled device stays in the cohort.", 1)
    quorum: float = _setting(0.5, "The share of a cohort that must answer, spares apart.", 0, 1)
    deadline_s: float = _setting(60.0, "The longest wait for answers. It doubles while rounds miss quorum.", 0.01)
    grace_s: float = _setting(5.0, "Give up on a device this long after twice its usual time.", 0)
    fit_steps: bool = _setting(True, "Give a slow device fewer local steps, so that it keeps up.")
    evaluate_every: int = _setting(10, "Rounds between evaluations; 0 evaluates only at the end.", 0)
    panel: int = _setting(500, "Devices that evaluate, except at the end; 0 is all.", 0)
    steps: int = _setting(5, "Local steps in a round.", 1, 1e6)
    pace: float = _setting(0.35, "A round's step, relative to the weights' size; 0 uses rate and server_rate.", 0, 100)
    rate: float = _setting(0.0, "The local step size, or with a pace the first one; 0 takes the bundle's.", 0, 1e6)
    server_rate: float = _setting(1.0, "How much longer the aggregator's step is than the devices' mean.", 1e-3, 1e3)
    schedule: Literal["cosine", "endless", "constant"] = _setting("cosine", "How the steps shrink over the run.")
    bits_up: int = _setting(4, "Bits per number of an uploaded B: 2 to 8, or 32.")
    bits_down: int = _setting(4, "Bits per number of the mixed B: 2 to 8, or 32.")
    coarseness_up: float = _setting(1.0, "Round an uploaded B to this many times its RMS; 0 rounds finely.", 0, 8)
    coarseness_down: float = _setting(2.0, "The same for the mixed B.", 0, 8)
    keep: float = _setting(1.0, "Upload only this share of B: its largest numbers.", 1e-9, 1)
    weighting: str = _setting("entropy", "entropy, rows, uniform, qffl, afl, or your own file.py:function.")
    loss_from: Literal["before", "after"] = _setting("before", "Entropy weights use the loss at this end of training.")
    tau: float = _setting(0.0, "The temperature of the entropy weights; 0 solves for it each round.", 0)
    tau_decay: float = _setting(0.0, "Anneals a fixed temperature to tau / (1 + tau_decay * round).", 0)
    breadth: float = _setting(0.9, "A solved temperature keeps the entropy of this share of the cohort.", 0.01, 1)
    q: float = _setting(1.0, "The exponent of qffl.", 0, 100)
    alignment: Literal["none", "prac", "full"] = _setting("none", "FedEBA+'s alignment: in one exchange, or two.")
    alpha: float = _setting(0.5, "The strength of the alignment.", 0, 1)
    theta_degrees: float = _setting(15.0, "The fair angle above which gradients are aligned.", 0, 90)
    exact_loss: bool = _setting(False, "Measure the loss after local training on one more batch.")
    guards: bool = _setting(True, "Bound what each device claims and sends, and roll back on divergence.")
    aggregation: Literal["mean", "median", "trimmed", "krum"] = _setting("mean", "How updates are combined.")
    redraw_every: int = _setting(1, "Rounds between draws of A; 0 freezes it.", 0)
    redraw_after: int = _setting(0, "Rounds of warm-up, which keep the first A.", 0)
    variance_decay: float = _setting(0.0, "Anneals the variance of A to 1 / (1 + variance_decay * round).", 0)
    proximal: float = _setting(0.0, "FedProx's mu.", 0, 1e6)
    logit_adjustment: float = _setting(0.5, "Adds this times the log of a device's class shares to its scores.", 0, 10)
    profile: bool = _setting(False, "Have every device test the memory claim before the first round.")

    @property
    def planned_rounds(self) -> int | None:
        return None if self.rounds == ENDLESS else self.rounds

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


_PLAIN = {"bits_up": 32, "bits_down": 32, "coarseness_up": 0.0, "coarseness_down": 0.0, "keep": 1.0}
_PLAIN |= {"pace": 0.0, "server_rate": 1.0, "guards": False, "logit_adjustment": 0.0, "fit_steps": False}
PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {**_PLAIN, "layout": "paper", "weighting": "uniform"},
    "fedavg": {**_PLAIN, "layout": "fedavg", "weighting": "rows"},
    "fedeba": {**_PLAIN, "alignment": "full", "tau": 0.1, "loss_from": "after", "exact_loss": True},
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
    if settings.pace and not bundle.layout(layout).blocks[0].stride:
        raise UserError(f"The layout {layout} has one block, and a pace needs one for each tensor. Give --pace 0.")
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
