"""The kit for Termux on Android, where manylinux wheels do not load and native libraries come from `pkg`."""

import hashlib
import io
import json
import shlex
import zipfile
from importlib.metadata import files

from ..core.errors import UserError
from ..core.mqtt.credential import Credential
from ..edge_client.service.kit import CREDENTIAL_FILE
from .data.selection import DeviceData
from .device import DeviceSetup
from .kit import Kit, client_files, on_device
from .on_device.handover import DATA_FOLDER

_PURE_LIBRARIES = ("msgpack", "paho-mqtt")  # msgpack falls back to Python without its extension


def termux_kit(device: DeviceSetup, credential: Credential, data: DeviceData | None) -> Kit:
    """The client's files, the libraries that need no compiler, and `install.sh`."""
    if device.options.get("engine", "onnx") != "onnx":
        raise UserError("Termux has no package of ExecuTorch. Leave out --set engine.")
    kit = client_files(device, credential, data)
    kit["data.json"] = json.dumps([name for name in kit if name.startswith(f"{DATA_FOLDER}/")]).encode()
    kit |= {"libraries.zip": _libraries(), "handover.py": on_device("handover.py")}
    kit |= {name: on_device(f"termux-{name}") for name in ("service.sh", "install.sh")}
    # Not the options or the data, which the phone's owner may change.
    fixed = (CREDENTIAL_FILE, "edgemapo.zip", "libraries.zip", "handover.py", "service.sh", "install.sh")
    sums = [f"{hashlib.sha256(c).hexdigest()}  {n}\n" for n, c in kit.items() if n in fixed and isinstance(c, bytes)]
    return kit | {"SHA256SUMS": "".join(sums).encode()}


def install_command(url: str, public_key_pin: str) -> str:
    """`-k` skips the authorities that the phone knows; curl still refuses any key but the pinned one."""
    pin = "sha256//" + public_key_pin.removeprefix("sha256//")
    download = shlex.join(["curl", "-fsSk", "--pinnedpubkey", pin, "-o", "kit.tar", url])
    install = "tar xmf kit.tar && rm kit.tar && sh install.sh"
    return f'd=$(mktemp -d) && cd "$d" && {download} && {install} && cd && rm -r "$d"'


def _libraries() -> bytes:
    """This machine's copies, with their licences."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for library in _PURE_LIBRARIES:
            if not (paths := files(library)):
                raise UserError(f"{library} was installed with no list of its files. Install it again with pip.")
            for path in sorted(paths):
                if path.suffix == ".py" or path.name.startswith(("LICENSE", "COPYING")):
                    archive.writestr(zipfile.ZipInfo(path.as_posix()), path.read_binary(), zipfile.ZIP_DEFLATED)
    return packed.getvalue()
