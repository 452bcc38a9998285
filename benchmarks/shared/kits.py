"""The least that a client needs to join a fleet."""

from dataclasses import replace
from pathlib import Path

from edgemapo.aggregator.fleet import Fleet
from edgemapo.edge_client.service.kit import CREDENTIAL_FILE, OPTIONS_FILE, Options


def write_kit(fleet: Fleet, kit: Path, data: Path, port: int | None = None) -> Path:
    """Enrol a device under its folder's name. With `port`, it looks for the broker there."""
    fleet.enrol(credential := fleet.credential(kit.name))
    kit.mkdir(parents=True)
    (kit / CREDENTIAL_FILE).write_text(replace(credential, port=port or credential.port).to_json())
    (kit / OPTIONS_FILE).write_text(Options(data=str(data)).to_json())
    return kit
