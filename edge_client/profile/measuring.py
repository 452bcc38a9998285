"""Tests MAPO's memory claim on this machine."""

import importlib.metadata
import json
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ...core import VERSION
from ...core.bundle import INFERENCE, PLAIN_SGD, Bundle, kind_of
from ...core.errors import DeclinedError
from ...core.files import PathLike
from ..service.health import board
from ..service.limits import check_memory
from .claims import PYTORCH, Case, verdicts


def profile(
    bundle: PathLike,
    *,
    model: str | None = None,
    memory_budget_mib: int = 0,
    on_wait: Callable[[], None] = lambda: None,
    explain: Callable[[DeclinedError], str] = str,
) -> dict[str, Any]:
    """Measure inference, MAPO at each k that the bundle offers, and plain SGD, each in a fresh process.

    Where PyTorch is installed it is measured too, if the model is built in or `model` is its `file.py:function`.
    `explain` words the reason why a case was skipped.
    """
    opened = Bundle(bundle)
    manifest, cases, skipped = opened.manifest, list[Case](), {}
    names = [name for name in manifest.layouts if kind_of(name) != "segments"]  # no claim concerns that layout
    sweep = sorted(names, key=lambda name: (kind_of(name), manifest.layouts[name].k))
    jobs = {name: ("edge_client.profile.case", name) for name in (INFERENCE, PLAIN_SGD, *sweep)}
    try:
        pytorch = importlib.metadata.version("torch")
        jobs[PYTORCH] = ("export.torch_profile", model or manifest.name.replace(":", ""))  # a name, never a file
    except importlib.metadata.PackageNotFoundError:
        pytorch, skipped[PYTORCH] = None, "PyTorch is not installed."
    for name, (module, argument) in jobs.items():
        computed = manifest.memory(name)
        try:
            check_memory(sum(computed.values()), memory_budget_mib)
            measured = _measure([f"edgemapo.{module}", str(opened.path), argument], on_wait)
        except DeclinedError as error:
            skipped[name] = explain(error)
            continue
        layout, runtime = manifest.layouts.get(name), measured["runtime_bytes"]
        held = {f"{part}_bytes": computed[part] for part in ("weights", "a", "b")}
        rest = runtime and max(0, measured["peak_rss_bytes"] - runtime - sum(held.values()))
        cases.append(Case(name, layout and layout.k, **measured, **held, activations_bytes=rest))
    moving = sum(tensor.size for tensor in manifest.tensors if tensor.role != "frozen")
    return {
        "model": manifest.name,
        "parameters": manifest.parameters,
        "board": board(),
        "version": VERSION,
        "pytorch": pytorch,
        "cases": [case._asdict() for case in cases],
        "skipped": skipped,
        "verdicts": [verdict._asdict() for verdict in verdicts(cases, moving)],
    }


def _measure(arguments: list[str], on_wait: Callable[[], None]) -> dict[str, Any]:
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-P", "-m", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=variables) as child:
        while True:
            on_wait()
            with suppress(subprocess.TimeoutExpired):
                output, complaint = child.communicate(timeout=1)
                break
    if child.returncode:
        raise DeclinedError(complaint.strip().rpartition("\n")[2] or f"It ended with status {child.returncode}.")
    return json.loads(output.splitlines()[-1])


def as_text(result: dict[str, Any]) -> str:
    """For a terminal that has no table library."""
    parts = ("peak_rss", "runtime", "weights", "activations", "a", "b")
    headings = "".join(f"{heading:>12}" for heading in ("Peak RSS", "Runtime", "Weights", "Activations", "A", "B"))
    lines = [
        f"{result['model']}, {result['parameters']:,} parameters, on {result['board']}. Memory is in MiB.",
        "",
        f"{'Case':10}{'k':>11}{headings}{'Step, ms':>10}",
    ]
    for case in result["cases"]:
        sizes = (case[f"{part}_bytes"] for part in parts)
        cells = "".join(f"{'unknown':>12}" if size is None else f"{size / 2**20:12.2f}" for size in sizes)
        k = f"{case['k']:,}" if case["k"] else "-"
        lines.append(f"{kind_of(case['name']):10}{k:>11}{cells}{1000 * case['step_s']:10.2f}")
    lines += [f"Not measured: {name}. {reason}" for name, reason in result["skipped"].items()]
    for verdict in result["verdicts"]:
        lines += ["", f"{verdict['claim']}: {'holds' if verdict['holds'] else 'does not hold'}.", verdict["text"]]
    return "\n".join(lines)
