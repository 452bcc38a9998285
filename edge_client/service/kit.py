"""The part of a kit that the client reads: `credential.json` and `client.json`."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ...core.files import PathLike, read_record
from ...core.mqtt.credential import Credential

CREDENTIAL_FILE, OPTIONS_FILE = "credential.json", "client.json"
FORMAT = 1
Engine = Literal["onnx", "executorch"]


@dataclass(frozen=True)
class Options:
    """How this device's client runs; see docs/reference/metering.md. `data` is absolute, or relative to the kit."""

    data: str = "data.npz"
    engine: Engine = "onnx"
    threads: int = 1
    meter: str = "auto"
    shunt_ohms: float = 0.0
    memory_budget_mib: int = 0
    max_temperature_c: float = 80.0
    min_battery_percent: int = 20
    format: int = FORMAT

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), indent=1)


def read_kit(folder: PathLike) -> tuple[Credential, Options]:
    fix = "Give the folder that `edgemapo flash` made, as a user who may read it, or flash again."
    credential = read_record(Credential, Path(folder, CREDENTIAL_FILE), fix)
    options = read_record(Options, Path(folder, OPTIONS_FILE), fix)
    return credential, dataclasses.replace(options, data=str(Path(folder, options.data)))
