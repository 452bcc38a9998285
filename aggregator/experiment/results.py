"""Gathers an experiment's runs into means and spreads, and checks that the runs were comparable."""

import hashlib
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ..report import report
from ..store.database import Store, read_run
from .plan import Plan, Run

FORMAT = 1
WARM_UP = "warm-up"
_OF_FLEET = ("accuracy", "worst_accuracy", "loss", "worst_loss", "macro_f1")
_OF_FAIRNESS = ("variance", "worst_5_percent", "best_5_percent")
_OF_DEVICE = ("accuracy", "loss", "peak_rss_bytes", "cpu_s", "bytes_up", "bytes_down", "peak_temperature_c")
_OF_ENERGY = ("energy_joules", "energy_above_idle_joules", "energy_metered_s")
_MOST_NAMED = 10


@dataclass(frozen=True)
class Outcome:
    status: Literal["running", "finished", "diverged", "declined"]
    detail: str = ""
    resumed: bool = False


class Figure(NamedTuple):
    """Values are pooled only if all of these agree. The whole fleet's figures have no board."""

    method: str
    board: str | None
    figure: str
    energy_source: str | None = None
    estimated: bool | None = None
    stage: str | None = None  # None is the whole run


def run_folder(out: Path, name: str) -> Path:
    return out / WARM_UP if name == WARM_UP else out / "runs" / name


def _cohorts(store: Store) -> dict[int, bytes]:
    """For each round that is stored whole, a digest of the names whose updates it used."""
    cohorts = store.answers.cohorts(after_round=store.facts.thinned_to_round or 0)
    return {cohort.round: hashlib.sha256("/".join(cohort.devices).encode()).digest() for cohort in cohorts}


def _check_cohorts(runs: list[Run], out: Path, notes: list[str]) -> dict[str, bool]:
    """Runs of one seed and cohort size stand or fall together, over the rounds that they share."""
    groups, verdicts = defaultdict[tuple[int, int], list[Run]](list), {}
    for run in runs:
        groups[run.settings.seed, run.settings.per_round].append(run)
    for group in (group for group in groups.values() if len(group) > 1):
        group.sort(key=lambda run: -run.settings.rounds)
        reference, matched = None, True
        for run in group:
            with read_run(run_folder(out, run.name)) as store:
                cohorts = _cohorts(store)
            reference = cohorts if reference is None else reference
            if unlike := [round for round, cohort in cohorts.items() if reference.get(round, cohort) != cohort]:
                matched = False
                notes.append(
                    f"{_label(run)} had other cohorts than {group[0].method} "
                    f"in {len(unlike)} of {len(cohorts)} rounds, first in round {unlike[0]}."
                )
        verdicts |= dict.fromkeys((run.name for run in group), matched)
    return verdicts


def _reused_processes(out: Path, names: Iterable[str]) -> dict[str, list[str] | None]:
    """For each run, in the order run, the devices whose process an earlier one had seen. None if none took part."""
    seen, reused = set[tuple[str, int]](), {}
    for name in names:
        with read_run(run_folder(out, name)) as store:
            present = store.answers.participants()
            boots = {(device, each.boot) for device, each in store.devices.accounts().items() if device in present}
        reused[name] = sorted(device for device, _ in boots & seen) if boots else None
        seen |= boots
    return reused


def _values(method: str, result: dict[str, Any]) -> Iterator[tuple[Figure, float | None]]:
    """A run's figures: once for the fleet, and once for each device that took part."""
    for name in _OF_FLEET:
        yield Figure(method, None, name), result[name]
    for name in _OF_FAIRNESS:
        yield Figure(method, None, f"{result['metric']}_{name}"), result["fairness"][name]
    for device in result["devices"].values():
        board, throttled = device["board"] or "unknown", device["throttled_answers"]
        for name in _OF_DEVICE:
            yield Figure(method, board, name), device[name]
        yield Figure(method, board, "throttled_share"), None if throttled is None else float(throttled > 0)
        source = device["energy_source"] + (f" ({device['energy_covers']})" if device["energy_covers"] else "")
        for name in _OF_ENERGY:
            yield Figure(method, board, name, source, device["energy_estimated"]), device[name]
        for stage, spent in device["stages"].items():
            for name in ("bytes_up", "bytes_down"):
                yield Figure(method, board, name, stage=stage), spent[name]
            for name in _OF_ENERGY:
                yield Figure(method, board, name, source, device["energy_estimated"], stage), spent[name]


def summarise(reports: Iterable[tuple[str, dict[str, Any]]]) -> list[dict[str, Any]]:
    """From each run's method and report: the mean and sample deviation, over runs, of the mean over devices.

    `devices` is the most devices that had the figure in one run.
    """
    means, devices = defaultdict[Figure, list[float]](list), defaultdict[Figure, int](int)
    for method, result in reports:
        values = defaultdict[Figure, list[float]](list)
        for figure, value in _values(method, result):
            values[figure] += [] if value is None else [value]
        for figure, known in values.items():
            means[figure] += [statistics.fmean(known)] if known else []
            devices[figure] = max(devices[figure], result["fairness"]["devices"] if not figure.board else len(known))
    return [
        figure._asdict()
        | {"mean": statistics.fmean(each) if each else None, "sd": statistics.stdev(each) if len(each) > 1 else None}
        | {"runs": len(each), "devices": devices[figure]}
        for figure, each in means.items()
    ]


def _without_stage(figure: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in figure.items() if key != "stage"}


def _label(run: Run) -> str:
    return f"{run.method}, seed {run.settings.seed},"


def _some(names: list[str]) -> str:
    listed = ", ".join(names[:_MOST_NAMED])
    return f"{listed} and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else listed


def _all(verdicts: list[bool | None]) -> bool | None:
    return False if False in verdicts else True if verdicts and None not in verdicts else None


def _notes(run: Run, record: dict[str, Any]) -> Iterator[str]:
    if record["status"] != "finished":
        yield f"{_label(run)} is left out, as {record['status']}: {record['detail'].rstrip('.')}."
        return
    if record["resumed"]:
        yield f"{_label(run)} was interrupted and resumed, so its costs may include the break."
    for key, what in (
        ("reused_processes", "had no fresh process on"),
        ("throttled_devices", "saw throttling on"),
        ("absent_devices", "was scored without"),
    ):
        if record[key]:
            yield f"{_label(run)} {what} {_some(record[key])}."


def results(plan: Plan, out: Path, outcomes: dict[str, Outcome]) -> dict[str, Any]:
    """What `experiment --json` prints. Only one run's report is in memory at a time."""
    notes, records, fleet = list[str](), list[dict[str, Any]](), set[str]()
    matched = _check_cohorts([run for run in plan.runs if outcomes[run.name].status == "finished"], out, notes)
    reused = _reused_processes(out, outcomes)

    def finished_reports() -> Iterator[tuple[str, dict[str, Any]]]:
        for run in plan.runs:
            result = report(run_folder(out, run.name))
            with read_run(run_folder(out, run.name)) as store:
                present = store.answers.participants()  # one that only declined would lower every mean
            devices = result["devices"] = {name: each for name, each in result["devices"].items() if name in present}
            fleet.update(devices)
            throttling = {name: each["throttled_answers"] for name, each in devices.items()}
            record = {"name": run.name, "method": run.method, "seed": run.settings.seed, **vars(outcomes[run.name])}
            record |= {key: result[key] for key in ("rounds", "k", "accuracy", "loss", "model_digest", "version")}
            record |= {
                "cohorts_matched": matched.get(run.name),
                "fresh_processes": None if reused[run.name] is None else not reused[run.name],
                "reused_processes": reused[run.name],
                "devices": list(devices),
                "absent_devices": sorted((fleet - devices.keys()).union(result["absent"])),
                "device_versions": sorted({each["version"] or "unknown" for each in devices.values()}),
                "throttled_devices": [name for name, count in throttling.items() if count],
                "throttling_unknown_devices": [name for name, count in throttling.items() if count is None],
                "settings": result["settings"],
            }
            records.append(record)
            notes.extend(_notes(run, record))
            if record["status"] == "finished":
                yield run.method, result

    figures, methods = summarise(finished_reports()), []
    for method in dict.fromkeys(run.method for run in plan.runs):
        planned = [record for record in records if record["method"] == method]
        finished = [record for record in planned if record["status"] == "finished"]
        checks = {key: _all([record[key] for record in finished]) for key in ("cohorts_matched", "fresh_processes")}
        methods.append({"method": method, "planned": len(planned), "finished": len(finished), **checks})
    first, *others = (vars(run.settings) for run in plan.runs)
    return {
        "format": FORMAT,
        "model": plan.bundle.manifest.name,
        "bundle_sha256": plan.bundle.sha256.hex(),
        "aggregator_versions": sorted({record["version"] for record in records}),
        "device_versions": sorted({version for record in records for version in record["device_versions"]}),
        "shared_settings": {
            name: value
            for name, value in first.items()
            if name not in ("k", "min_devices") and all(other[name] == value for other in others)
        },
        "methods": methods,
        "figures": [_without_stage(figure) for figure in figures if not figure["stage"]],
        "stage_figures": [figure for figure in figures if figure["stage"]],
        "runs": records,
        "notes": notes,
    }
