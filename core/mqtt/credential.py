"""What one device needs to find its fleet's broker, to trust it, and to be let in."""

import dataclasses
import json
from dataclasses import dataclass, field

from .address import PREFIX, Address

FORMAT = 1


@dataclass(frozen=True)
class Credential:
    """With `pinned`, `authority` signs for this fleet's broker alone, so the broker may have any address."""

    name: str
    password: str = field(repr=False)
    hosts: tuple[str, ...]
    port: int
    authority: str | None = field(repr=False)
    pinned: bool = True
    prefix: str = PREFIX
    format: int = FORMAT

    @property
    def address(self) -> Address:
        return Address(self.hosts, self.port, True, self.authority, self.name, self.password, self.prefix, self.pinned)

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), indent=1)
