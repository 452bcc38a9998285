"""A ratio with its target, and Markdown tables."""

import operator
from collections.abc import Sequence
from typing import NamedTuple

_RELATIONS = {">=": operator.ge, "<=": operator.le, "<": operator.lt}
Target = tuple[str, float]


class Ratio(NamedTuple):
    model: str
    figure: str
    measured: str
    value: float
    target: Target | None = None

    @property
    def met(self) -> bool | None:
        return _RELATIONS[self.target[0]](self.value, self.target[1]) if self.target else None


def as_markdown(found: list[Ratio]) -> str:
    rows = [("Model", "Figure", "Measured", "Ratio", "Target")]
    for ratio in found:
        target = f"{ratio.target[0]} {ratio.target[1]:g}: {'met' if ratio.met else 'MISSED'}" if ratio.target else ""
        rows.append((ratio.model, ratio.figure, ratio.measured, f"{ratio.value:,.2f}", target))
    return markdown_table(rows)


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the headings."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths, strict=False))} |" for line in lines)
