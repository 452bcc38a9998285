"""The templates. All that they are given is escaped, and cleared of control characters."""

from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from . import wording


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else wording.one_line(value),
    )
    environment.globals["say"] = wording  # pyright: ignore[reportArgumentType]
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)
