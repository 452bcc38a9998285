"""What the user asks for one device, checked before anything is written."""

import hashlib
import re
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core.errors import UserError, check_known
from ..core.files import PathLike
from ..core.mqtt.address import check_name
from ..core.protocol.schema import parse
from ..edge_client.data.csv.cells import Cells, is_number
from ..edge_client.service.kit import Options

WIFI_PASSWORD_VARIABLE = "EDGEMAPO_WIFI_PASSWORD"
OPTIONS = {name: hint for name, hint in typing.get_type_hints(Options).items() if name not in ("data", "format")}
_HOSTNAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_PUBLIC_KEY = re.compile(r"(ssh|ecdsa|sk)-\S+ AAAA[A-Za-z0-9+/=]+( .*)?")


@dataclass(frozen=True)
class DeviceSetup:
    """The device's part of `data` goes into the kit; `data_path` is where data will be on the device.

    `options` are the client's.
    """

    name: str
    data: PathLike | None = None
    data_path: str | None = None
    hostname: str | None = None
    wifi: str | None = None
    wifi_password: str | None = field(default=None, repr=False)
    wifi_country: str | None = None
    ssh_key: PathLike | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_name(self.name)
        if self.data is not None and self.data_path is not None:
            raise UserError(f"{self.name} has both --data and --data-path. Give one.")
        if self.data_path is not None and not self.data_path.startswith("/"):
            raise UserError(f"--data-path {self.data_path!r} is a place on the device. Start it with a slash.")
        if self.hostname is not None and not _HOSTNAME.fullmatch(self.hostname):
            raise UserError(f"{self.hostname!r} cannot be a host name. Use up to 63 ASCII letters, digits and hyphens.")
        self.system_settings()

    def system_settings(self) -> dict[str, Any]:
        """The kit's `system.json`."""
        return {"hostname": self.hostname, "wifi": self._network(), "ssh_keys": self._public_keys()}

    def _network(self) -> dict[str, Any] | None:
        if self.wifi is None:
            return None
        if not self.wifi.isprintable() or not 1 <= len(self.wifi.encode()) <= 32:
            raise UserError(f"{self.wifi!r} cannot name a Wi-Fi network. Give 1 to 32 bytes of printable text.")
        if not re.fullmatch("[A-Za-z]{2}", country := self.wifi_country or ""):
            raise UserError("A Pi keeps Wi-Fi off until it knows its country. Give two letters: --wifi-country GB.")
        if self.wifi_password is None:
            raise UserError(f"Put the Wi-Fi password in {WIFI_PASSWORD_VARIABLE}; leave it empty for an open network.")
        return {"ssid": self.wifi, "key": _wpa_key(self.wifi, self.wifi_password), "country": country.upper()}

    def _public_keys(self) -> list[str]:
        if self.ssh_key is None:
            return []
        lines = Path(self.ssh_key).read_text("utf-8-sig", "replace").splitlines()
        keys = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
        if not keys or not all(map(_PUBLIC_KEY.fullmatch, keys)):
            raise UserError(f"{self.ssh_key} is not a public SSH key. Give the file that ends in .pub.")
        return keys


def _wpa_key(ssid: str, password: str) -> str | None:
    """WPA2's key, as hex: the password itself never leaves this machine, and needs no quoting."""
    if not password or re.fullmatch("[0-9a-fA-F]{64}", password):
        return password or None
    if not password.isprintable() or not 8 <= len(password.encode()) <= 63:
        raise UserError("A Wi-Fi password has 8 to 63 bytes of printable text. Check the one you gave.")
    return hashlib.pbkdf2_hmac("sha1", password.encode(), ssid.encode(), 4096, 32).hex()


def client_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Values for fields of `Options`, each given as such or as text."""
    options = {}
    for key, value in given.items():
        check_known(name := key.replace("-", "_"), OPTIONS, "an option of the client")
        try:
            options[name] = _typed(name, value)
        except ValueError as error:
            raise UserError(f"{key} cannot be {value!r}: {str(error).rpartition(': ')[2]}. Correct it.") from None
    return options


def _typed(name: str, value: Any) -> Any:
    try:
        parse(Options, {name: value})
    except ValueError as error:
        if OPTIONS[name] not in (int, float):
            if not isinstance(value, str):
                raise
            value = value.strip().lower()
        elif (value := _number(name, str(value))) is None:
            raise error from None
        parse(Options, {name: value})
    return value


def _number(name: str, text: str) -> float | None:
    """A number as people and spreadsheets write it, such as 72,5 or 2.0 or 20%. None if it is not one."""
    text = text.strip().removesuffix("%" if name.endswith("_percent") else "").strip()
    if not is_number(text) or text.isalpha():
        return None
    if _THOUSANDS.fullmatch(text):
        if OPTIONS[name] is int and not text.endswith("000"):  # with decimals it would not be whole
            return int(re.sub("[.,]", "", text))
        if OPTIONS[name] is int or "," in text:
            raise ValueError("its mark may be for decimals or for thousands")
    number = Cells([text], missing=(), decimal="").number(text)
    return int(number) if OPTIONS[name] is int and number.is_integer() else number
