"""The settings of a run, as keywords that an editor can complete and check."""

from typing import Literal, TypedDict

from .strategy.interface import Strategy


class SettingKeywords(TypedDict, total=False):
    """The fields of `Settings`, which says what each means. A test keeps the two in step."""

    preset: str
    layout: str
    k: int
    rounds: int
    seed: int
    min_devices: int
    per_round: int
    spare: float
    tenure: int
    quorum: float
    deadline_s: float
    grace_s: float
    fit_steps: bool
    evaluate_every: int
    panel: int
    steps: int
    pace: float
    rate: float
    server_rate: float
    schedule: Literal["cosine", "endless", "constant"]
    momentum: float
    weight_decay: float
    bits_up: int
    bits_down: int
    coarseness_up: float
    coarseness_down: float
    keep: float
    weighting: str
    loss_from: Literal["before", "after"]
    tau: float
    tau_decay: float
    breadth: float
    q: float
    alignment: Literal["none", "prac", "full"]
    alpha: float
    theta_degrees: float
    exact_loss: bool
    guards: bool
    aggregation: Literal["mean", "median", "trimmed", "krum"]
    redraw_every: int
    redraw_after: int
    variance_decay: float
    proximal: float
    logit_adjustment: float
    profile: bool
    strategy: str | Strategy
