"""The settings of a run, and the presets that fill them in."""

import dataclasses
import math
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from typing import Any, Literal

from ..core.bundle import Bundle, kind_of
from ..core.errors import UserError, check_known
from ..core.method.codec import BITS
from ..core.protocol.schema import parse

ENDLESS = 10**9  # the rounds of a run that only `--until` ends
OBJECT_PREFIX = "object:"  # before the name of a strategy that was given as a Python object


class SettingGroup(StrEnum):
    """The panels of `--help` and the sections of docs/reference/settings.md, in their order."""

    EVERYDAY = "Everyday settings"
    DEVICES = "Slow and absent devices"
    STEPS = "Step sizes and coding"
    VARIANTS = "Variants from the papers"


def _setting(
    group: SettingGroup, default: Any, meaning: str, *, least: float | None = None, most: float = math.inf
) -> Any:
    return field(default=default, metadata={"group": group, "meaning": meaning, "least": least, "most": most})


_everyday, _devices, _steps, _variant = (partial(_setting, group) for group in SettingGroup)


@dataclass(frozen=True)
class Settings:
    """The defaults here are the `default` preset. After a change, run `make docs`."""

    preset: str = _everyday("default", "What the other settings start from: default, paper, fedavg or fedeba.")
    rounds: int = _everyday(200, "Rounds in all.", least=0)
    steps: int = _everyday(5, "Local steps in a round.", least=1, most=1e6)
    k: int = _everyday(0, "One of the sizes of B that the bundle offers; 0 is its usual one.", least=0)
    min_devices: int = _everyday(0, "Devices to wait for; 0 starts two seconds after the first.", least=0)
    per_round: int = _everyday(0, "Devices sampled in a round; 0 is all that are online.", least=0)
    deadline_s: float = _everyday(60.0, "The longest wait for answers. It doubles while too few come.", least=0.01)
    evaluate_every: int = _everyday(10, "Rounds between evaluations; 0 evaluates only at the end.", least=0)
    seed: int = _everyday(0, "Seeds A, the choice of devices, the batches and the rounding.", least=0, most=2**32)
    strategy: str = _everyday("", "Your own way to combine updates, as file.py:Class.")
    profile: bool = _everyday(False, "Have every device test the memory claim before the first round.")

    quorum: float = _devices(0.5, "The share of a round's devices that must answer, spares apart.", least=0, most=1)
    spare: float = _devices(1.0, "Sample up to this share more, to make up for dropouts.", least=0, most=100)
    grace_s: float = _devices(5.0, "Give up on a device this long after twice its usual time.", least=0)
    fit_steps: bool = _devices(True, "Give a slow device fewer local steps, so that it keeps up.")
    tenure: int = _devices(1, "Rounds for which a sampled device stays in the cohort.", least=1)
    panel: int = _devices(500, "Devices that evaluate, except at the end; 0 is all.", least=0)
    guards: bool = _devices(True, "Bound what each device claims and sends, and roll back if training diverges.")

    pace: float = _steps(0.35, "Take unwhitened steps, of this size relative to the weights.", least=0, most=100)
    rate: float = _steps(0.0, "Take unwhitened local steps of this size; 0 is the bundle's.", least=0, most=1e6)
    server_rate: float = _steps(1.0, "The aggregator's step over the devices' mean step.", least=1e-3, most=1e3)
    schedule: Literal["cosine", "endless", "constant"] = _steps("cosine", "How the steps shrink over the run.")
    momentum: float = _steps(0.0, "The momentum of local steps. It starts each round at zero.", least=0, most=0.999)
    weight_decay: float = _steps(0.0, "Adds this times the weights to their gradient.", least=0, most=1e3)
    bits_up: int = _steps(4, "Bits per number of an uploaded B: 2 to 8, or 32.")
    bits_down: int = _steps(4, "Bits per number of the mixed B: 2 to 8, or 32.")
    coarseness_up: float = _steps(1.0, "Round an uploaded B to this times its RMS; 0 rounds finely.", least=0, most=8)
    coarseness_down: float = _steps(2.0, "Round the mixed B to this times its RMS; 0 rounds finely.", least=0, most=8)

    layout: str = _variant("default", "Which of the bundle's layouts to train: default, segments, paper or fedavg.")
    redraw_every: int = _variant(1, "MAPO: rounds between draws of A; 0 keeps the first.", least=0)
    redraw_after: int = _variant(0, "MAPO: rounds of warm-up, which keep the first A.", least=0)
    variance_decay: float = _variant(0.0, "MAPO: A's variance is 1 / (1 + variance_decay * round).", least=0)
    keep: float = _variant(1.0, "MAPO: upload only this share of B, its largest numbers.", least=1e-9, most=1)
    weighting: str = _variant("entropy", "Each device's share: entropy, rows, uniform, qffl, afl or file.py:function.")
    loss_from: Literal["before", "after"] = _variant("before", "FedEBA+: weigh by the loss at this end of training.")
    exact_loss: bool = _variant(False, "FedEBA+: measure the loss after local training on one more batch.")
    tau: float = _variant(0.0, "FedEBA+: the temperature of the entropy weights; 0 solves for it each round.", least=0)
    tau_decay: float = _variant(0.0, "FedEBA+: a fixed temperature becomes tau / (1 + tau_decay * round).", least=0)
    breadth: float = _variant(0.9, "A solved temperature keeps weight on this share of devices.", least=0.01, most=1)
    alignment: Literal["none", "prac", "full"] = _variant("none", "FedEBA+: alignment, in one exchange or two.")
    alpha: float = _variant(0.5, "FedEBA+: the strength of the alignment.", least=0, most=1)
    theta_degrees: float = _variant(15.0, "FedEBA+: align gradients above this fair angle.", least=0, most=90)
    q: float = _variant(1.0, "q-FFL: the exponent of the losses, under the weighting qffl.", least=0, most=100)
    proximal: float = _variant(0.0, "FedProx: mu, the pull towards the global model.", least=0, most=1e6)
    logit_adjustment: float = _variant(0.5, "Add this times the log of a device's class shares.", least=0, most=10)
    aggregation: Literal["mean", "median", "trimmed", "krum"] = _variant("mean", "The mean, or a robust rule.")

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
    if not isinstance(strategy := chosen.get("strategy", ""), str):
        chosen["strategy"] = OBJECT_PREFIX + type(strategy).__name__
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
    # A pace and a rate are sizes of plain steps, so whoever gives one means those. So does the preset fedeba.
    plain = not stored and "layout" not in chosen and {"pace", "rate"} & (PRESETS[preset] | chosen).keys()
    if plain and settings.layout == "default" and "segments" in bundle.manifest.layouts:
        settings = dataclasses.replace(settings, layout="segments")
    layout = _sized(bundle, settings.layout, settings.k)
    if stored and layout != stored["layout"]:
        raise UserError(f"This run began with layout {stored['layout']}, not {layout}. Keep it, or give a new --out.")
    if settings.pace not in (0, Settings.pace) and not stored and bundle.layout(layout).whitened:
        raise UserError(f"The layout {layout} finds its own step sizes. Leave out --pace, or give --layout segments.")
    if settings.pace and not (bundle.layout(layout).blocks[0].stride or bundle.layout(layout).whitened):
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
