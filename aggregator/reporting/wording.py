"""Figures as words, the same on a page and in a terminal."""

import os
from typing import Any

UNKNOWN = "unknown"
STAGE_NAMES = {"setup": "Set-up", "profiling": "Profiling", "idling": "Idling", "training": "Training"}


def printable(text: str) -> str:
    """A device's text, with nothing left in it that a terminal would act on."""
    return "".join(each if each.isprintable() or each == "\n" else "?" for each in text)


def one_line(text: object) -> str:
    return printable(str(text)).replace("\n", " ")


def percent(fraction: float | None) -> str:
    return UNKNOWN if fraction is None else f"{fraction:.1%}"


def number(value: float | None, unit: str = "") -> str:
    if value is None:
        return UNKNOWN
    return f"{value:{',.0f' if 100 <= abs(value) < 1e15 else '.3g'}} {unit}".strip()


def score(value: float | None, metric: str) -> str:
    return percent(value) if metric == "accuracy" else number(value)


def _scaled(value: float | None, step: int, units: tuple[str, ...]) -> str:
    if value is None:
        return UNKNOWN
    power = sum(abs(value) >= step**power for power in range(1, len(units)))
    return number(value / step**power, units[power])


def traffic(size_bytes: float | None) -> str:
    return _scaled(size_bytes, 1000, ("B", "kB", "MB", "GB", "TB"))


def memory(size_bytes: float | None) -> str:
    return _scaled(size_bytes, 1024, ("B", "KiB", "MiB", "GiB", "TiB"))


def joules(value: float | None, estimated: bool | None = False) -> str:
    text = _scaled(value, 1000, ("J", "kJ", "MJ"))
    return f"{text} (est.)" if estimated and value is not None else text


def briefly_named(comparison: dict[str, Any]) -> dict[str, Any]:
    """With each run named by its path from the folder that holds them all."""
    paths = [os.path.abspath(run) for run in comparison["runs"]]
    shared = os.path.commonpath([os.path.dirname(path) for path in paths])
    names = [os.path.relpath(path, shared) for path in paths]
    return comparison | {
        key: dict(zip(names, comparison[key].values(), strict=True)) for key in ("runs", "cost_to_target")
    }


def headline(result: dict[str, Any]) -> str:
    progress = [f"{result['rounds']:,} rounds"]
    if result["simulated"]:
        progress.append("simulated")
    if not result["finished"]:
        progress.append("not finished")
    return (
        f"{result['model']}, preset {result['settings']['preset']}: {', '.join(progress)}. "
        f"{result['parameters']:,} parameters, k = {result['k']:,}."
    )


def worst_first(result: dict[str, Any]) -> list[str]:
    """The devices' names, with those that have no score last."""
    scores = {name: device[result["metric"]] for name, device in result["devices"].items()}
    sign = -1 if result["metric"] == "loss" else 1
    return sorted(scores, key=lambda name: (scores[name] is None, sign * (scores[name] or 0)))


def summary(result: dict[str, Any]) -> dict[str, str]:
    """A run's main figures, by their labels."""
    metric, fairness, energy = result["metric"], result["fairness"], result["energy"]
    figures = {
        metric.capitalize(): score(result[metric], metric),
        "Worst device": score(result[f"worst_{metric}"], metric),
        "Worst 5%": score(fairness["worst_5_percent"], metric),
        "Best 5%": score(fairness["best_5_percent"], metric),
        "Variance across devices": number(fairness["variance"]),
    }
    if metric == "accuracy":
        figures["Macro-F1"] = number(result["macro_f1"])
    if result.get("f1") is not None:
        figures["F1"] = number(result["f1"])
    if result[f"test_{metric}"] is not None:
        figures["Common test set"] = score(result[f"test_{metric}"], metric)
    training = result["stages"]["training"]
    figures |= {f"Training bytes {way}": traffic(training[f"bytes_{way}"]) for way in ("up", "down")}
    figures["Highest peak RSS"] = memory(result["memory"]["most_peak_rss_bytes"])
    for kind in ("measured", "estimated"):
        count = energy[f"{kind}_devices"]
        noun = "device" if count == 1 else "devices"
        covered = f", {count:,} {noun}" if count else ""
        figures[f"Training energy, {kind}"] = joules(training[f"{kind}_joules"]) + covered
    return figures


def stage_table(result: dict[str, Any]) -> list[list[str]]:
    """Headings, a row for each stage, and one for the whole run. A kind of energy that no device has is left out."""
    kinds = [kind for kind in ("measured", "estimated") if result["energy"][f"{kind}_devices"]]
    stages = {name: result["stages"][stage] for stage, name in STAGE_NAMES.items()}
    return [["Stage", "Up", "Down", *(f"Energy, {kind}" for kind in kinds)]] + [
        [name, traffic(spent["bytes_up"]), traffic(spent["bytes_down"])]
        + [joules(spent[f"{kind}_joules"]) for kind in kinds]
        for name, spent in (stages | {"Whole run": result | result["energy"]}).items()
    ]


def _beside_training(result: dict[str, Any]) -> dict[str, str]:
    """The other rows of `stage_table`, by their labels."""
    (_, *headings), *rows = stage_table(result)
    return {
        f"{name}: {heading.lower()}": cell
        for name, *cells in rows
        if name != STAGE_NAMES["training"]
        for heading, cell in zip(headings, cells, strict=True)
    }


def side_by_side(comparison: dict[str, Any]) -> list[list[str]]:
    """Rows of a label and a cell for each run, ending in the cost of reaching the target."""
    columns = [
        {"Model": each["model"], "Preset": each["settings"]["preset"], "k": f"{each['k']:,}"}
        | {"Rounds": f"{each['rounds']:,}", "Devices": f"{len(each['devices']):,}"}
        | summary(each)
        for each in comparison["runs"].values()
    ]
    return _rows(columns) + target_rows(comparison)


def stages_side_by_side(comparison: dict[str, Any]) -> list[list[str]]:
    """What `side_by_side` leaves out, in the same form."""
    return _rows([_beside_training(each) for each in comparison["runs"].values()])


def _rows(columns: list[dict[str, str]]) -> list[list[str]]:
    labels = dict.fromkeys(label for column in columns for label in column)
    return [[label, *(column.get(label, UNKNOWN) for column in columns)] for label in labels]


def target_rows(comparison: dict[str, Any]) -> list[list[str]]:
    if comparison["target"] is None:
        return []
    target = score(comparison["target"], comparison["metric"])
    if comparison["metric"] == "loss":
        target = f"loss {target}"
    ways = {
        "round": ("Rounds", number),
        "bytes": ("Bytes", traffic),
        "measured_joules": ("Measured energy", joules),
        "estimated_joules": ("Estimated energy", joules),
        "time_s": ("Time", lambda time_s: number(time_s, "s")),
    }
    costs = comparison["cost_to_target"].values()
    return [
        [f"{label} to {target}", *(word(cost[key]) if cost else "not reached" for cost in costs)]
        for key, (label, word) in ways.items()
    ]
