"""What a run achieved and what it cost, as plain data."""

from collections.abc import Sequence
from typing import Any

from ..core.errors import UserError
from ..core.files import PathLike
from ..core.method.replay import digest
from .reporting.chance import no_better_than_chance
from .reporting.costs import costs_until, energy_by_device, energy_figures, fedavg_bytes, fleet_energy, spending_figures
from .reporting.memory import memory_claim
from .reporting.quality import binary_f1, evaluation, fairness, macro_f1
from .reporting.stages import StageCosts
from .store.database import Store, read_run
from .store.tables.energy import SourceTotal

__all__ = ["compare", "cost_to_reach", "evaluation", "report"]

MAX_RUNS = 10  # side by side; more than this cannot be told apart in a plot
COSTS = ("bytes", "measured_joules", "estimated_joules", "time_s")
_SCORES = ("accuracy", "worst_accuracy", "test_accuracy", "loss", "worst_loss", "test_loss")
_EVENTS_OF_A_KIND = 20


def report(run: PathLike) -> dict[str, Any]:
    """The figures of `edgemapo report --json`. Whatever was not measured is None."""
    with read_run(run) as store:
        bundle, latest, history = store.bundle, evaluation(store), store.scores.evaluations()
        energy = energy_by_device(store)
        stages = StageCosts(store, energy)
        devices = _devices(store, latest, energy, stages)
        sources = [energy[name] for name in devices if name in energy]
        costs = costs_until(store, [point.round for point in history], sources)
        metric = "loss" if latest["accuracy"] is None and latest["loss"] is not None else "accuracy"
        last_round = store.rounds.latest()
        return {
            "model": bundle.manifest.name,
            "parameters": bundle.manifest.parameters,
            "k": bundle.layout(store.settings.layout).k,
            "rounds": store.round,
            "finished": store.facts.finished,
            "simulated": store.facts.simulated,
            "version": store.facts.version,
            "model_digest": (last_round.digest if last_round else digest(bundle.initial_weights())).hex(),
            "evaluated_round": latest["round"],
            "best_round": store.facts.best_round,
            "thinned_to_round": store.facts.thinned_to_round,
            "metric": metric,
            **{key: latest[key] for key in _SCORES},
            "macro_f1": macro_f1(store, latest["round"]),
            "f1": binary_f1(store, latest["round"]),
            "no_better_than_chance": no_better_than_chance(store),
            "fairness": fairness((device[metric] for device in devices.values()), metric),
            "absent": [name for name in devices if name not in latest["devices"]],
            "bytes_up": sum(device["bytes_up"] for device in devices.values()),
            "bytes_down": sum(device["bytes_down"] for device in devices.values()),
            "energy": fleet_energy(devices),
            "stages": stages.of_fleet(),
            "memory": memory_claim(store, devices),
            "events": store.events.counts(),
            "latest_events": [event._asdict() for event in store.events.latest(of_each_kind=_EVENTS_OF_A_KIND)],
            "settings": store.facts.settings,
            "devices": devices,
            "history": [point._asdict() | cost for point, cost in zip(history, costs, strict=True)],
        }


def _devices(
    store: Store, latest: dict[str, Any], energy: dict[str, SourceTotal], stages: StageCosts
) -> dict[str, dict[str, Any]]:
    model_bytes = fedavg_bytes(store.bundle.manifest)
    spending = store.answers.spending_by_device()
    return {
        name: {
            "accuracy": latest["devices"].get(name),
            "loss": latest["losses"].get(name),
            "rows": account.rows,
            "updates": account.updates,
            "peak_rss_bytes": account.peak_rss_kib and 1024 * account.peak_rss_kib,
            "cpu_s": account.cpu_us and account.cpu_us / 1e6,
            "bytes_up": account.bytes_up,
            "bytes_down": account.bytes_down,
            "fedavg_bytes_each_way": account.updates * model_bytes,
            **energy_figures(energy.get(name)),
            **spending_figures(spending.get(name)),
            "stages": stages.of_device(name),
            "version": account.version,
            "board": account.board,
            "round": account.round,
            "model_digest": account.digest,
        }
        for name, account in store.devices.accounts().items()
    }


def cost_to_reach(result: dict[str, Any], target: float, metric: str = "accuracy") -> dict[str, Any] | None:
    """What training had cost by the first evaluation of a `report` that is as good as `target`; None if none is."""
    for point in result["history"]:
        if (score := point[metric]) is not None and (score <= target if metric == "loss" else score >= target):
            return {"round": point["round"]} | {key: point[f"training_{key}"] for key in COSTS}
    return None


def compare(runs: Sequence[PathLike], *, target: float | None = None) -> dict[str, Any]:
    """Several runs' reports, and what training to `target` cost each: by default, the best score that all reached."""
    if not 1 <= len(runs) <= MAX_RUNS:
        raise UserError(f"{len(runs)} runs cannot stand side by side. Give 1 to {MAX_RUNS}.")
    reports = {str(run): report(run) for run in runs}
    metric = "loss" if any(each["metric"] == "loss" for each in reports.values()) else "accuracy"
    if target is None:
        best, worst = (min, max) if metric == "loss" else (max, min)
        scores = (
            [point[metric] for point in each["history"] if point[metric] is not None] for each in reports.values()
        )
        target = worst((best(each) for each in scores if each), default=None)
    elif metric == "accuracy" and not 0 <= target <= 1:
        raise UserError(f"The target accuracy is {target:g}. Give a fraction, such as 0.9 for 90%.")
    elif not abs(target) < float("inf"):
        raise UserError(f"The target loss is {target:g}. Give a finite number.")
    costs = {run: None if target is None else cost_to_reach(each, target, metric) for run, each in reports.items()}
    return {"metric": metric, "target": target, "cost_to_target": costs, "runs": reports}
