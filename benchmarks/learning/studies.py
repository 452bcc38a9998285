"""What the learning benchmark runs. Each `Method` is a row of its study's table."""

from dataclasses import dataclass, field
from typing import Any

from benchmarks.learning.tasks import WHITENED


@dataclass(frozen=True)
class Method:
    """With `rates`, the best of them on validation rows is used: one seed, for the study's `tuning_rounds`."""

    name: str
    task: str
    rounds: int
    settings: dict[str, Any] = field(default_factory=dict)
    rates: tuple[float, ...] = ()
    fault: str = "none"


@dataclass(frozen=True)
class Study:
    """Scores are means of the `last` of the evenly spaced `evaluations`. `columns` are tables.py's."""

    methods: list[Method]
    columns: tuple[str, ...]
    seeds: tuple[int, ...] = (0, 1, 2)
    evaluations: int = 20
    last: int = 5
    tuning_rounds: int | None = 200  # None is as many as the method is run for


OURS, FEDAVG, PAPER = "Defaults", "FedAvg", "Paper MAPO"
TARGETS = (75, 80, 84, 86)  # accuracies at which the shard study's costs are compared
_DENSE, _RATES = {"preset": "fedavg"}, (0.05, 0.1, 0.2)
_FAIRNESS = ("Accuracy", "Variance", "Worst 5%")

_SHARD = [
    Method(OURS, "shard", 2000),
    Method("Defaults, loss after training", "shard", 2000, {"loss_from": "after"}),
    Method(FEDAVG, "shard", 2000, _DENSE, _RATES),
    Method("8-bit FedAvg", "shard", 2000, _DENSE | {"bits_up": 8, "bits_down": 8}, _RATES),
    Method("Top-k", "shard", 2000, _DENSE | {"keep": 0.01}, _RATES),
    Method(PAPER, "shard", 2000, {"preset": "paper", "k": 2033}, (0.005, 0.01, 0.02)),
]
_DEFAULTS = [
    method
    for task in ("smartwatch", "uci-har")
    for method in (Method(OURS, task, 400), Method(FEDAVG, task, 400, _DENSE, (0.03, 0.1, 0.3)))
] + [Method(OURS, task, 400) for task in ("smartwatch-torch-init", "uci-har-torch-init")]
_MISBEHAVIOUR = [
    Method(name, "shard", 400, settings, fault=fault)
    for fault in ("none", "huge update", "false loss", "false rows", "shuffled labels")
    for name, settings in ((OURS, {}), ("No guards", {"guards": False}))
]
_RARE = [
    Method(OURS, "shard", 400, fault="rare class"),
    Method("Weights by rows", "shard", 400, {"weighting": "rows"}, fault="rare class"),
]
_RIGID = {"fit_steps": False, "spare": 0.0, "grace_s": 60.0}
_STRAGGLERS = [
    Method(name, task, 400, settings, fault=fault)
    for task in ("shard", "smartwatch")
    for name, settings, fault in (
        (OURS, {}, "none"),
        (OURS, {}, "slow"),
        (OURS, {}, "slow and dropouts"),
        ("Fixed steps, cohort and deadline", _RIGID, "slow and dropouts"),
    )
]
_CROWD = [
    Method(name, "shard", 1000, {"devices": 10_000, "per_round": 100, "steps": 5} | settings)
    for name, settings in {
        OURS: {},
        "`--k 2033`": {"k": 2033},
        "`--tenure 25`": {"tenure": 25},
        "`--bits-down 2`": {"bits_down": 2},
    }.items()
]
_ENTROPY = {"weighting": "entropy"}
_ABLATION = {
    "Weights by rows": {"weighting": "rows", "alignment": "none"},
    "Entropy weights": _ENTROPY | {"alignment": "none"},
    "Entropy weights, loss after training": _ENTROPY | {"loss_from": "after"},
    "+ Prac alignment": _ENTROPY | {"alignment": "prac"},
    "+ full alignment": _ENTROPY | {"alignment": "full"},
    "+ gradient alignment only": _ENTROPY | {"alignment": "full", "theta_degrees": 0.0},
    "+ model alignment only": _ENTROPY | {"alignment": "full", "theta_degrees": 90.0},
    "Preset fedeba": {"preset": "fedeba"},
    "q-FFL": {"weighting": "qffl", "alignment": "none"},
    "AFL": {"weighting": "afl", "alignment": "none"},
}
_OTHERS = [
    Method(name, task, rounds, settings)
    for task, rounds in {"cifar-cnn": 40, "shakespeare-lstm": 10, "transformer": 15, "resnet18": 8}.items()
    for name, settings in ((OURS, {}), (FEDAVG, _DENSE))
] + [
    Method(OURS, task, rounds)
    for task, rounds in {"cnn-11k": 20, "shard": 20, "cnn-1.7m": 5, "mlp-27m": 3, "smartwatch": 20}.items()
]
_WHITENED = [
    Method(name, task + WHITENED, rounds, settings, rates if name == FEDAVG else ())
    for task, rounds, rates in (
        ("smartwatch", 60, (0.05, 0.1, 0.2)),
        ("uci-har", 60, (0.1, 0.3, 0.6)),
        ("shard", 200, _RATES),
        ("cifar-cnn", 40, (0.02, 0.05, 0.1)),
    )
    for name, settings in (("Whitened", {}), (OURS, {"layout": "segments"}), (FEDAVG, _DENSE))
]

STUDIES = {
    "whitened": Study(
        _WHITENED, ("Task", "Accuracy", "Rounds to FedAvg's", "Of FedAvg's"), evaluations=10, last=2, tuning_rounds=None
    ),
    "shard": Study(_SHARD, (*_FAIRNESS, "Traffic", "Of FedAvg's", "With the bundle", "CPU s"), evaluations=40),
    "defaults": Study(_DEFAULTS, ("Task", "Accuracy", "Of FedAvg's"), tuning_rounds=100),
    "misbehaviour": Study(_MISBEHAVIOUR, ("Fault", "Accuracy", "Worst 5%", "Events")),
    "rare": Study(_RARE, ("Accuracy", "Rare class")),
    "stragglers": Study(
        _STRAGGLERS, ("Task", "Fault", "Accuracy", "Worst 5%", "The fifth's rounds", "The fifth's weight", "Round, s")
    ),
    "crowd": Study(_CROWD, ("Accuracy", "Devices that trained", "Down an update", "Traffic", "Of FedAvg's"), (0,)),
    "ablation": Study(
        [Method(name, "shard", 400, settings) for name, settings in _ABLATION.items()], (*_FAIRNESS, "Traffic", "CPU s")
    ),
    "others": Study(
        _OTHERS, ("Task", "First loss", "Loss", "Accuracy", "Of FedAvg's", "Events"), (0,), evaluations=1, last=1
    ),
}
