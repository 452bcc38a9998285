"""Federated learning for Raspberry Pis and phones. docs/reference/python.md describes these names.

Each name is imported when it is first used. This file also goes into kits, so it must run on Python 3.11 with
only `core` and `edge_client` beside it.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from .core import VERSION

__version__ = VERSION

__all__ = [
    "Bundle",
    "Contribution",
    "Dashboard",
    "Fleet",
    "Mix",
    "Predictor",
    "RoundRecord",
    "Strategy",
    "Table",
    "Training",
    "UserError",
    "WeightedMean",
    "__version__",
    "client",
    "compare",
    "current_model",
    "demo",
    "experiment",
    "export_model",
    "finish",
    "flash",
    "flash_termux",
    "pause",
    "profile_fleet",
    "repeat",
    "report",
    "resume",
    "serve",
    "simulate",
    "trained_model",
]

# A new name goes in `__all__`, here, and in the imports below, which editors read. A test compares the three.
_MODULES = {
    "Bundle": "core.bundle",
    "Contribution": "aggregator.strategy.interface",
    "Dashboard": "aggregator.reporting.dashboard",
    "Fleet": "aggregator.fleet.folder",
    "Mix": "aggregator.strategy.interface",
    "Predictor": "edge_client.predict",
    "RoundRecord": "aggregator.round_record",
    "Strategy": "aggregator.strategy.interface",
    "Table": "edge_client.data.table",
    "Training": "core.protocol.messages",
    "UserError": "core.errors",
    "WeightedMean": "aggregator.strategy.mixing",
    "client": "edge_client.client",
    "compare": "aggregator.report",
    "current_model": "edge_client.predict",
    "demo": "simulation.demo",
    "experiment": "aggregator.experiment.running",
    "export_model": "export.export_model",
    "finish": "export.finishing.finish",
    "flash": "flashing.flash",
    "flash_termux": "flashing.flash_termux",
    "pause": "aggregator.timetable",
    "profile_fleet": "aggregator.fleet.profiling",
    "repeat": "simulation.repeats",
    "report": "aggregator.report",
    "resume": "aggregator.timetable",
    "serve": "aggregator.serve",
    "simulate": "simulation.simulator",
    "trained_model": "export.finishing.finish",
}

if TYPE_CHECKING:
    from .aggregator.experiment.running import experiment
    from .aggregator.fleet.folder import Fleet
    from .aggregator.fleet.profiling import profile_fleet
    from .aggregator.report import compare, report
    from .aggregator.reporting.dashboard import Dashboard
    from .aggregator.round_record import RoundRecord
    from .aggregator.serve import serve
    from .aggregator.strategy.interface import Contribution, Mix, Strategy
    from .aggregator.strategy.mixing import WeightedMean
    from .aggregator.timetable import pause, resume
    from .core.bundle import Bundle
    from .core.errors import UserError
    from .core.protocol.messages import Training
    from .edge_client.client import client
    from .edge_client.data.table import Table
    from .edge_client.predict import Predictor, current_model
    from .export.export_model import export_model
    from .export.finishing.finish import finish, trained_model
    from .flashing.flash import flash
    from .flashing.flash_termux import flash_termux
    from .simulation.demo import demo
    from .simulation.repeats import repeat
    from .simulation.simulator import simulate
else:  # hidden from type checkers, which would otherwise accept any misspelt name

    def _is_installed(name: str) -> bool:
        folder = _MODULES[name].partition(".")[0]
        return find_spec(f"{__name__}.{folder}") is not None

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if not _is_installed(name):
            offered = ", ".join(filter(_is_installed, _MODULES))
            raise ImportError(
                f"edgemapo.{name} is not part of a device's kit, which has only {offered}. "
                "Run this on a machine with the whole package installed."
            )
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *filter(_is_installed, _MODULES)})
