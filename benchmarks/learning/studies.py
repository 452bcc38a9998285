"""What the learning benchmark runs. Each `Method` is a row of its study's table."""

from dataclasses import dataclass, field
from typing import Any

from benchmarks.learning.tasks import SIZES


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
_BY_ROWS = {"weighting": "rows"}

_SUITE = [
    method
    for task, rounds, rates in (
        ("shard", 200, _RATES),
        ("cifar-iid", 40, (0.05, 0.1, 0.2)),
        ("cifar-dirichlet", 40, (0.05, 0.1, 0.2)),
        ("smartwatch", 60, (0.1, 0.2, 0.4)),
        ("uci-har", 60, (0.3, 0.6, 1.2)),
        ("transformer", 20, (0.35, 0.7, 1.4)),  # a rate of 1 wins on one seed, and is unstable on others
        ("air-quality", 100, (0.01, 0.03, 0.1, 0.3)),
    )
    for method in (Method(OURS, task, rounds), Method(FEDAVG, task, rounds, _DENSE, rates))
]
_SHARD = [
    Method(OURS, "shard", 2000),
    Method(FEDAVG, "shard", 2000, _DENSE, _RATES),
]
_COMPRESSED = [
    Method("8-bit FedAvg", "shard", 2000, _DENSE | {"bits_up": 8, "bits_down": 8, "rate": 0.1}),
    Method("Top-k", "shard", 2000, _DENSE | {"keep": 0.01, "rate": 0.2}),
    Method(PAPER, "shard", 2000, {"preset": "paper", "k": 2033, "rate": 0.02}),
]
_LONGER = [Method(OURS, "cifar-iid", 150)]
_RANGE = [
    Method(OURS, "smartwatch", 20),
    *(Method(f"`--k {k}`", "smartwatch", 20, {"k": k}) for k in SIZES),
    Method("`--steps 1`", "smartwatch", 20, {"steps": 1}),
    Method("`--steps 100`", "smartwatch", 5, {"steps": 100, "deadline_s": 300.0}),
    *(Method(OURS, f"smartwatch-{kind}", 20) for kind in ("times-0.01", "times-100", "torch-init")),
    Method(OURS, "cifar-iid", 10),
    Method("`--k 72000`", "cifar-iid", 10, {"k": 72_000}),
]
_TRAINED = [Method(OURS, f"{task}-trained", 20) for task in ("smartwatch", "shard", "cnn-11k")]
_MISBEHAVIOUR = [
    Method(OURS, "shard", 400, fault=fault)
    for fault in ("none", "huge update", "false loss", "false rows", "shuffled labels")
]
_UNUSUAL = [
    Method(name, task, rounds, settings, fault=fault)
    for task, rounds, fault in (("smartwatch", 12, "late joiner"), ("smartwatch", 40, "other orientation"))
    for name, settings in ((OURS, {}), ("Weights by rows", _BY_ROWS))
]
_RARE = [
    Method(OURS, "shard", 400, fault="rare class"),
    Method("Weights by rows", "shard", 400, _BY_ROWS, fault="rare class"),
]
_RIGID = {"fit_steps": False, "spare": 0.0, "grace_s": 60.0}
_STRAGGLERS = [
    Method(name, "shard", 200, settings, fault=fault)
    for name, settings, fault in (
        (OURS, {}, "none"),
        (OURS, {}, "slow"),
        (OURS, {}, "slow and dropouts"),
        ("Fixed steps, cohort and deadline", _RIGID, "slow and dropouts"),
    )
]
_CROWDED = {"devices": 10_000, "per_round": 100, "steps": 5, "layout": "segments"}
_CROWD = [
    Method(name, "shard", 1000, _CROWDED | settings)
    for name, settings in {
        "Segments": {},
        "`--k 2033`": {"k": 2033},
        "`--tenure 25`": {"tenure": 25},
        "`--bits-down 2`": {"bits_down": 2},
    }.items()
]
_GRADIENT_ALIGNMENT = {"alignment": "full", "theta_degrees": 0.0}
_UNCOMPRESSED = _DENSE | {"rate": 0.1, "weighting": "entropy"}
_ABLATION = {
    OURS: {},
    "No whitening (`segments`)": {"layout": "segments"},
    "Weights by rows": _BY_ROWS,
    "+ gradient alignment": _GRADIENT_ALIGNMENT,
    "Uncompressed, entropy weights": _UNCOMPRESSED,
    "Uncompressed, + gradient alignment": _UNCOMPRESSED | _GRADIENT_ALIGNMENT,
    "Uncompressed, + gradient alignment, `--alpha 0.1`": _UNCOMPRESSED | _GRADIENT_ALIGNMENT | {"alpha": 0.1},
}

_SUITE_COLUMNS = ("Task", "Accuracy", "Rounds to FedAvg's", "Of FedAvg's", "CPU s", "Events")
_STRAGGLER_COLUMNS = ("Fault", "Accuracy", "Worst 5%", "The fifth's rounds", "The fifth's weight", "Round, s")
_ONCE: dict[str, Any] = {"evaluations": 1, "last": 1}
STUDIES = {
    "suite": Study(_SUITE, _SUITE_COLUMNS, evaluations=10, last=2, tuning_rounds=None),
    "shard": Study(_SHARD, (*_FAIRNESS, "Traffic", "Of FedAvg's", "With the bundle", "CPU s"), evaluations=40),
    "compressed": Study(_COMPRESSED, (*_FAIRNESS, "Traffic", "Of FedAvg's"), evaluations=40),
    "longer": Study(_LONGER, ("Task", "Accuracy", "Of FedAvg's", "Events"), evaluations=10, last=2),
    "range": Study(_RANGE, ("Task", "Accuracy", "Events"), **_ONCE),
    "trained": Study(_TRAINED, ("Task", "At first", "Lowest", "Accuracy", "Events"), last=1),
    "misbehaviour": Study(_MISBEHAVIOUR, ("Fault", "Accuracy", "Worst 5%", "Events")),
    "unusual": Study(_UNUSUAL, ("Fault", "Accuracy", "Its weight", "Its accuracy", "Events"), **_ONCE),
    "rare": Study(_RARE, ("Accuracy", "Its weight", "Rare class", "Events")),
    "stragglers": Study(_STRAGGLERS, _STRAGGLER_COLUMNS, evaluations=10, last=2),
    "crowd": Study(_CROWD, ("Accuracy", "Devices that trained", "Down an update", "Traffic", "Of FedAvg's"), (0,)),
    "ablation": Study(
        [Method(name, "shard", 200, settings) for name, settings in _ABLATION.items()],
        _FAIRNESS,
        evaluations=10,
        last=2,
    ),
}
