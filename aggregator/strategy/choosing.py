"""Which strategy a run uses: one of ours, a class in the user's file, or the user's object."""

import inspect

from ...core.errors import UserError
from ...core.user_code import find_function
from ..settings import OBJECT_PREFIX, Settings
from .alignment import FedEBAPlus, PracFedEBAPlus
from .interface import Strategy
from .mixing import WeightedMean

_BY_ALIGNMENT: dict[str, type[Strategy]] = {"none": WeightedMean, "prac": PracFedEBAPlus, "full": FedEBAPlus}


def choose_strategy(settings: Settings, given: object = None) -> Strategy:
    """`given` is what the user passed as `strategy`. The settings hold only the name of an object."""
    name = settings.strategy
    if isinstance(given, Strategy):
        return given
    if given is not None and not isinstance(given, str):
        raise UserError(f"{given!r} is not a strategy. Pass an instance of a subclass of edgemapo.Strategy.")
    if not name:
        return _BY_ALIGNMENT[settings.alignment]()
    if name.startswith(OBJECT_PREFIX):
        raise UserError(
            f"This run uses the strategy {name.removeprefix(OBJECT_PREFIX)}, which was given from Python. "
            "Pass it again as strategy=, or give --strategy file.py:Class."
        )
    found = find_function(name, "strategy", kind="class")
    if not (isinstance(found, type) and issubclass(found, Strategy)) or inspect.isabstract(found):
        raise UserError(f"{name} is not a strategy. Subclass edgemapo.Strategy, and give it an `aggregate` method.")
    try:
        inspect.signature(found).bind()
    except TypeError:
        raise UserError(f"{name} needs arguments. Give them defaults, or pass an object from Python.") from None
    return found()
