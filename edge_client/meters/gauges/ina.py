"""Energy readers for INA current sensors, on a breakout board or built into a Jetson."""

from collections.abc import Iterable
from pathlib import Path

from ....core.protocol.messages import EnergySource
from ...service.health import board, file_text
from ..sampling import number
from .gauge import AbsentError, Gauge, Machine, Sample

_INPUT_RAILS = ("VDD_IN", "POM_5V_IN")
_FED_BY = {"VDDQ_VDD2_1V8AO": "VIN_SYS_5V0"}  # an AGX Orin's memory is measured again as part of its 5 V rail
_DRIVER_DEFAULT_MICROOHMS = 10_000

# A rail's label, the files whose product is its power, and the watts in one unit of that product.
Rail = tuple[str, list[Path], float]


def _chips(machine: Machine, name: str) -> list[Path]:
    return [chip for chip in sorted(machine.root.glob("sys/class/hwmon/hwmon*")) if file_text(chip / "name") == name]


def _shunt_scale(machine: Machine, setting: Path) -> float:
    """The driver divides by the shunt that it believes in. Correcting that here needs no root."""
    return number(setting) / 1e6 / machine.shunt_ohms if machine.shunt_ohms else 1.0


def _caveat(machine: Machine, settings: Iterable[Path]) -> str:
    if machine.shunt_ohms or all(file_text(path) != str(_DRIVER_DEFAULT_MICROOHMS) for path in settings):
        return ""
    return "The driver assumes a 0.01 ohm shunt, so a board with 0.1 ohm (R100) reads 10 times high. Set shunt_ohms."


def _gauge(name: str, rails: list[Rail], caveat: str = "") -> Gauge:
    if not rails:
        raise AbsentError
    labels = {label for label, _, _ in rails}
    rails = [rail for rail in rails if _FED_BY.get(rail[0]) not in labels]
    whole = [rail for rail in rails if rail[0] in _INPUT_RAILS][:1]

    def read() -> Sample:
        watts = []
        for _, paths, power in whole or rails:
            for path in paths:
                power *= abs(number(path))  # the current's sign only tells which way round the shunt is wired
            watts.append(power)
        return watts

    covers = "the module's input" if whole else ", ".join(label for label, _, _ in rails)[:80]
    return Gauge(EnergySource(name, covers), read, 0.1, 0.5, caveat=caveat)


def ina2xx(name: str, machine: Machine) -> Gauge:
    if not (chips := _chips(machine, name)):
        raise AbsentError
    shunt = chips[0] / "shunt_resistor"
    rail = ("the load behind the shunt", [chips[0] / "power1_input"], 1e-6 * _shunt_scale(machine, shunt))
    return _gauge(name, [rail], _caveat(machine, [shunt]))


def _channels(machine: Machine) -> list[Rail]:
    rails = []
    for chip in _chips(machine, "ina3221"):
        for k in (1, 2, 3):
            label, paths = file_text(chip / f"in{k}_label"), [chip / f"in{k}_input", chip / f"curr{k}_input"]
            if label != "NC" and file_text(chip / f"in{k}_enable") != "0" and paths[1].exists():
                rails.append(
                    (label or f"channel {k}", paths, 1e-6 * _shunt_scale(machine, chip / f"shunt{k}_resistor"))
                )
    return rails


def ina3221(machine: Machine) -> Gauge:
    settings = machine.root.glob("sys/class/hwmon/hwmon*/shunt[123]_resistor")
    return _gauge("ina3221", _channels(machine), _caveat(machine, settings))


def jetson(machine: Machine) -> Gauge:
    """JetPack 4 has a driver of its own, in milliwatts. Later ones use hwmon, and know their shunts."""
    rails: list[Rail] = [
        (label, [path.with_name(f"in_power{path.name[-1]}_input")], 1e-3)
        for path in sorted(machine.root.glob("sys/bus/i2c/drivers/ina3221x/*/iio:device*/rail_name_[0-2]"))
        if (label := file_text(path)) != "NC"
    ]
    if not rails and any(word in board(machine.root) for word in ("Jetson", "NVIDIA")):
        rails = _channels(Machine(machine.root))
    return _gauge("jetson", rails)
