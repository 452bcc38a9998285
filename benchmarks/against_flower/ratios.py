"""Sets measurements against each other, and against the targets."""

import statistics
from collections.abc import Iterator
from typing import Any

from benchmarks.shared.tables import Ratio

IMAGE_MODELS = ("cnn-11k", "mlp-200k", "cnn-1.7m", "mlp-27m")
_MIB = 2**20
Sides = dict[str, dict[str, Any]]


def _pair(first: float, second: float, unit: str) -> tuple[str, float]:
    scale = {"MiB": 1 / _MIB, "ms": 1e3, "kB": 1e-3}[unit]
    return f"{first * scale:,.2f} / {second * scale:,.2f} {unit}", first / second


def _of_model(model: str, sides: Sides) -> Iterator[Ratio]:
    flower, ours = sides["flower"], sides["onnx"]
    peak, rounds = ours["peak_rss_bytes"], ours["rounds"]

    def against(key: str, unit: str) -> tuple[str, float]:
        return _pair(flower[key], ours[key], unit)

    largest = model == "mlp-27m"
    yield Ratio(model, "Peak RSS, Flower / ours", *against("peak_rss_bytes", "MiB"), (">=", 9 if largest else 4.5))
    if model == "resnet18":
        yield Ratio(model, "Peak RSS / a Pi Zero 2 W's room", *_pair(peak, 250 * _MIB, "MiB"), ("<=", 1))
    above = _pair(peak - ours["idle_rss_bytes"], ours["weight_bytes"], "MiB")
    yield Ratio(model, "Above idle / weights", *above, ("<=", 1.35) if largest else None)
    yield Ratio(model, "Round, Flower / ours", *against("round_s", "ms"), (">=", 1))
    yield Ratio(model, "Step, PyTorch / ours", *against("step_s", "ms"))
    yield Ratio(model, "Bytes a round, Flower / ours", *against("round_bytes", "kB"))
    yield Ratio(
        model, f"Bytes in {rounds} rounds, bundle too", *_pair(flower["round_bytes"] * rounds, ours["run_bytes"], "kB")
    )
    behind = _pair(ours["catch_up_s"], ours["training_s"], "ms")
    yield Ratio(model, "Catching up 100 / training 1", *behind, ("<", 1) if model == "cnn-1.7m" else None)
    writes = f"{ours['weight_writes']} in {rounds}; computed, 1 in {ours['rounds_between_writes']:,}"
    yield Ratio(model, "Writes of the weights a round", writes, ours["weight_writes"] / rounds, ("<", 1))
    if second := sides.get("executorch"):
        slower = _pair(second["step_s"], ours["step_s"], "ms")
        yield Ratio(model, "Step, ExecuTorch / ONNX", *slower, ("<=", 2) if model in IMAGE_MODELS[:3] else None)
        memory = _pair(flower["peak_rss_bytes"], second["peak_rss_bytes"], "MiB")
        yield Ratio(model, "Peak RSS, Flower / ExecuTorch", *memory, (">=", 8) if model in IMAGE_MODELS[:2] else None)
        yield Ratio(model, "Round, Flower / ExecuTorch", *_pair(flower["round_s"], second["round_s"], "ms"))


def ratios(results: dict[str, Sides]) -> list[Ratio]:
    found = [ratio for model, sides in results.items() for ratio in _of_model(model, sides)]
    for figure, least in (("Round, Flower / ours", 3), ("Step, PyTorch / ours", 1.2)):
        mean = statistics.geometric_mean(ratio.value for ratio in found if ratio.figure == figure)
        found.append(Ratio("all", figure, f"geometric mean of {len(results)}", mean, (">=", least)))
    return found
