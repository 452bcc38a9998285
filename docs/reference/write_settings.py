"""Writes settings.md from the settings' own definitions. `make docs` runs it, and a test compares the two."""

import dataclasses
import math
import typing
from pathlib import Path
from typing import Any, Literal

from edgemapo.aggregator.settings import PRESETS, SettingGroup, Settings

_INTRODUCTION = """\
# Settings

<!-- Written by write_settings.py from aggregator/settings.py. To change it, edit those and run `make docs`. -->

`serve`, `simulate`, `demo` and an [experiment's plan](../guides/experiments.md) take these settings. On the command
line, `per_round` is `--per-round 5`, and a switch such as `guards` is `--guards` or `--no-guards`. In Python they are
keywords. Most runs need only the first table. [Method](method.md) explains what the others do.

A resumed run keeps its settings unless you give new ones. `preset`, `k`, `seed` and `layout` cannot change.
"""


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return f"`{value}`" if value != "" else "none"


def _allowed(setting: dataclasses.Field[Any]) -> str:
    hint, least, most = (
        typing.get_type_hints(Settings)[setting.name],
        setting.metadata["least"],
        setting.metadata["most"],
    )
    if typing.get_origin(hint) is Literal:
        return ", ".join(map(_shown, typing.get_args(hint)))
    if least is None:
        return ""
    return f"{least:g} or more" if most == math.inf else f"{least:,.10g} to {most:,.10g}"


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [header, ["---"] * len(header), *rows])


def page() -> str:
    sections = [_INTRODUCTION]
    for group in SettingGroup:
        rows = [
            [f"`{each.name}`", _shown(each.default), _allowed(each), each.metadata["meaning"].replace(" * ", r" \* ")]
            for each in dataclasses.fields(Settings)
            if each.metadata["group"] == group
        ]
        sections.append(f"## {group}\n\n" + _table(["Setting", "Default", "Allowed", "Meaning"], rows))
    presets = {name: vars(Settings(**changes)) for name, changes in PRESETS.items()}
    rows = [
        [f"`{name}`", *(_shown(values[name]) for values in presets.values())]
        for name in vars(Settings())
        if len({values[name] for values in presets.values()}) > 1
    ]
    sections.append("## Presets\n\nPresets differ only in these settings.\n\n" + _table(["Setting", *presets], rows))
    return "\n".join(sections)


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(page())
