"""Batteries, on Linux and in Termux. They say what the device draws only while nothing else powers it."""

import json
from pathlib import Path
from typing import Any

from ....core.errors import UserError
from ....core.protocol.messages import EnergySource
from ...service.health import file_text
from ..sampling import Run, number
from .gauge import AbsentError, Gauge, Machine, Sample

_COVERS = "the whole device, while unplugged"
_CAVEAT = "It measures nothing while plugged in."
_RESOLUTION_S = 30.0  # fuel gauges smooth over many seconds
_NOMINAL_VOLTS = 3.85
_MOST_AMPS = 20


def batteries(root: Path) -> list[Path]:
    """Those that power this machine, and not its mouse."""
    supplies = sorted(root.glob("sys/class/power_supply/*"))
    return [s for s in supplies if file_text(s / "type") == "Battery" and file_text(s / "scope") != "Device"]


def discharging(root: Path) -> list[Path]:
    """None of them while a charger is online, even one so weak that a battery helps it."""
    if any(
        file_text(path) not in ("", "0") and file_text(path.with_name("type")) in ("Mains", "USB")
        for path in root.glob("sys/class/power_supply/*/online")
    ):
        return []
    return [battery for battery in batteries(root) if file_text(battery / "status") == "Discharging"]


def _battery_watts(battery: Path) -> float:
    """Drivers disagree about the sign."""
    if (battery / "power_now").exists():
        return abs(number(battery / "power_now")) / 1e6
    return abs(number(battery / "current_now")) * number(battery / "voltage_now") / 1e12


def linux_battery(machine: Machine) -> Gauge:
    if not any(file_text(b / name) for b in batteries(machine.root) for name in ("power_now", "current_now")):
        raise AbsentError

    def read() -> Sample | None:
        watts = sum(map(_battery_watts, discharging(machine.root)))
        return [watts] if watts else None

    return Gauge(EnergySource("battery", _COVERS), read, 1.0, _RESOLUTION_S, caveat=_CAVEAT)


def termux_status(run: Run) -> dict[str, Any]:
    return dict(json.loads(run("termux-battery-status")))


def unplugged(status: dict[str, Any]) -> bool:
    """Neither `status` nor the current's sign can be trusted for this."""
    return status["plugged"] == "UNPLUGGED"


def _amps(status: dict[str, Any]) -> float:
    """Phones give mA or µA. Termux turns mA into µA only below 1 A, so the unit can change between samples."""
    size = abs(float(status.get("current", 0)))
    amps = size / (1e3 if size < 10_000 else 1e6)
    if not 0 < amps < _MOST_AMPS:  # Android says 0, or the least integer, for what it does not know
        raise ValueError("this phone does not report its current")
    return amps


def _volts(status: dict[str, Any]) -> float | None:
    """From V, mV or µV. None if it is missing."""
    value = float(status.get("voltage", 0))
    return next((value / unit for unit in (1, 1e3, 1e6) if 2 < value / unit < 20), None)


def termux(machine: Machine) -> Gauge:
    try:
        first = termux_status(machine.run)
    except FileNotFoundError:
        raise AbsentError from None
    except (OSError, ValueError) as error:
        raise UserError(f"{error}. Install the Termux:API app from the same store as Termux.") from None
    # Some phones cut the voltage to whole volts, which Termux multiplies by 1,000: 3000 is anything from 3 V to 4 V.
    first_volts = _volts(first)
    assumed = first_volts is None or first_volts.is_integer()

    def read() -> Sample | None:
        if not unplugged(status := termux_status(machine.run)):
            return None
        volts = _NOMINAL_VOLTS if assumed else _volts(status)
        return [volts * _amps(status)] if volts else None

    caveat = _CAVEAT
    if assumed:
        caveat += f" It assumes {_NOMINAL_VOLTS} V, for this phone gives whole volts or, before Termux:API 0.51, none."
    return Gauge(EnergySource("termux", _COVERS, estimated=assumed), read, 5.0, _RESOLUTION_S, caveat=caveat)
