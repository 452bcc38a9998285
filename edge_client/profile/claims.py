"""What MAPO's authors claim, set beside what was measured."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...core.bundle import PLAIN_SGD, kind_of

PYTORCH = "pytorch"
# Smaller differences than these appear between two runs of one case.
_MEMORY_NOISE, _TIME_NOISE = 0.02, 0.10
_LAYOUTS = {"paper": "the paper's layout", "default": "our layout"}


class Case(NamedTuple):
    """Peak, runtime and time are measured, and weights, A and B exact. Activations are what remains."""

    name: str
    k: int | None
    peak_rss_bytes: int
    step_s: float
    runtime_bytes: int | None
    weights_bytes: int
    activations_bytes: int | None
    a_bytes: int
    b_bytes: int


class Verdict(NamedTuple):
    """`share` is the saving that the claim explains, as a fraction of the total that it is compared with."""

    claim: str
    holds: bool
    share: float
    text: str


def _size(count: float) -> str:
    for unit, unit_bytes in (("GiB", 2**30), ("MiB", 2**20)):
        if abs(count) >= unit_bytes:
            return f"{count / unit_bytes:,.1f} {unit}"
    return f"{count / 2**10:,.1f} KiB"


def _memory_falls(claim: str, before: Case, after: Case, names: tuple[str, str], more: str = "") -> Verdict:
    share = 1 - after.peak_rss_bytes / before.peak_rss_bytes
    text = f"Peak RSS is {_size(before.peak_rss_bytes)} {names[0]} and {_size(after.peak_rss_bytes)} {names[1]}"
    return Verdict(claim, share > _MEMORY_NOISE, share, f"{text} ({-share:+.1%}).{more}")


def verdicts(cases: Sequence[Case], d: int) -> Iterator[Verdict]:
    named = {case.name: case for case in cases}
    if (paper := named.get("paper")) and paper.k:
        dense = 4 * paper.k * d
        yield Verdict(
            "A takes d/k numbers, where a dense projection takes k*d",
            paper.a_bytes <= 4 * (d / paper.k + 1) * 1.02,
            (dense - paper.a_bytes) / (paper.peak_rss_bytes + dense - paper.a_bytes),
            f"A takes {_size(paper.a_bytes)}, {paper.a_bytes / paper.peak_rss_bytes:.4%} of the peak. A stored dense "
            f"projection would take {_size(dense)} (computed, not run). Plain SGD needs neither.",
        )
    for kind, layout in _LAYOUTS.items():
        if len(sweep := [case for case in cases if kind_of(case.name) == kind]) < 2:
            continue
        few, many = sweep[0], sweep[-1]
        ends = f"at k = {few.k:,}", f"at k = {many.k:,}"
        saved = few.a_bytes - many.a_bytes
        factors = (
            f" A shrinks by {_size(saved)}, {saved / few.peak_rss_bytes:.2%}"
            f" of the peak, and B grows by {_size(many.b_bytes - few.b_bytes)}."
        )
        yield _memory_falls(f"Memory falls as k grows, in {layout}", few, many, ends, factors)
        share = 1 - many.step_s / few.step_s
        text = f"A step takes {1000 * few.step_s:.2f} ms {ends[0]} and {1000 * many.step_s:.2f} ms {ends[1]}"
        yield Verdict(
            f"Computation falls as k grows, in {layout}", share > _TIME_NOISE, share, f"{text} ({-share:+.0%})."
        )
    if (plain := named.get(PLAIN_SGD)) and (ours := named.get("default")):
        claim = "MAPO saves memory over plain in-place SGD on the same engine"
        yield _memory_falls(claim, plain, ours, ("with plain SGD", "with MAPO"))
    if plain and (pytorch := named.get(PYTORCH)):
        claim = "Leaving PyTorch saves memory, with no MAPO on either side"
        yield _memory_falls(claim, pytorch, plain, ("in PyTorch", "on ONNX Runtime"))
