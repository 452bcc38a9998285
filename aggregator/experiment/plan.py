"""An experiment's plan: a TOML grid of settings, checked whole and spelt out as runs."""

import dataclasses
import hashlib
import itertools
import json
import math
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...core.bundle import Bundle
from ...core.errors import UserError, check_known
from ...core.files import PathLike
from ..settings import Settings, resolve

MAX_RUNS, MAX_PLAN_BYTES = 1000, 64 << 10
_WAIT_S = 300.0
_PLURALS = {"preset": "presets", "seed": "seeds"}
_SETTINGS = {_PLURALS.get(each.name, each.name): each.name for each in dataclasses.fields(Settings)}


@dataclass(frozen=True)
class Run:
    """A method is a run less its seed. `name` is the run's folder, and changes whenever a setting does."""

    name: str
    method: str
    settings: Settings


@dataclass(frozen=True)
class Plan:
    bundle: Bundle
    runs: tuple[Run, ...]
    min_devices: int
    wait_s: float


def read_plan(path: PathLike) -> Plan:
    """Runs come seed by seed, so that those to be compared are close in time."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            content = file.read(MAX_PLAN_BYTES + 1)
        if len(content) > MAX_PLAN_BYTES:
            raise UserError(f"It is over {MAX_PLAN_BYTES >> 10} KiB. Give the plan, a small TOML file.")
        return _plan(tomllib.loads(content.decode("utf-8-sig")), path.parent)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Give the plan, a TOML file.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UserError(f'{path} is not TOML: {error}. Write lines such as presets = ["default", "paper"].') from None
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _plan(keys: dict[str, Any], folder: Path) -> Plan:
    for key, value in keys.items():
        if isinstance(value, dict):
            raise UserError(f"A plan has no tables. Remove the heading {key!r}, and keep its keys.")
        check_known(key, ["bundle", "wait_s", *_SETTINGS], "a key of a plan")
    bundle, wait_s, least = keys.pop("bundle", None), keys.pop("wait_s", _WAIT_S), keys.pop("min_devices", 1)
    if not isinstance(bundle, str):
        raise UserError('It must name one bundle. Add a line such as bundle = "model.bundle".')
    if type(wait_s) not in (int, float) or not wait_s > 0:
        raise UserError(f"wait_s is {wait_s!r}. Give one number of seconds, above 0.")
    if type(least) is not int or least < 0:
        raise UserError(f"min_devices is {least!r}. Give one whole number of devices.")
    axes = {"seed": [0], "preset": ["default"]} | {_SETTINGS[key]: _axis(key, keys[key]) for key in sorted(keys)}
    if (count := math.prod(map(len, axes.values()))) > MAX_RUNS:
        raise UserError(f"Its lists multiply to {count:,} runs, and the limit is {MAX_RUNS:,}. Split the plan.")
    opened = Bundle(folder / Path(bundle).expanduser())
    varied = [name for name in axes if len(axes[name]) > 1 and name not in ("seed", "preset", "k")]
    runs = (_run(opened, dict(zip(axes, each, strict=True)), varied) for each in itertools.product(*axes.values()))
    return Plan(opened, tuple({run.name: run for run in runs}.values()), max(1, least), wait_s)


def _axis(key: str, value: Any) -> list[Any]:
    values = value if isinstance(value, list) else [value]
    if not values:
        raise UserError(f"{key} is an empty list. Give it a value, or remove the line.")
    for index, each in enumerate(values[: MAX_RUNS + 1]):
        if each in values[:index]:
            raise UserError(f"{key} lists {each!r} twice. List each value once.")
    if key == "presets" and not all(isinstance(each, str) for each in values):
        raise UserError('presets must be names. Write presets = ["default", "paper"].')
    return values


def _run(bundle: Bundle, chosen: dict[str, Any], varied: list[str]) -> Run:
    # k has chosen the layout. Without it, values of k that train alike (any, under fedavg) are one run.
    settings = dataclasses.replace(resolve(bundle, chosen), k=0)
    size = [] if settings.layout == "fedavg" else [f"k={bundle.layout(settings.layout).k}"]
    method = " ".join([settings.preset, *size, *(f"{name}={getattr(settings, name)}" for name in varied)])
    usual = vars(Settings())
    unusual = {name: value for name, value in vars(settings).items() if value != usual[name]}
    mark = hashlib.sha256(json.dumps(unusual, sort_keys=True).encode()).hexdigest()[:8]
    return Run("-".join([settings.preset, *size, f"seed{settings.seed}", mark]).replace("=", ""), method, settings)
