"""`edgemapo fleet ...`"""

import json as json_text
import time
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from ...core.errors import UserError
from ...core.mqtt.address import PREFIX
from ..display import printable
from ..options import Json

app = typer.Typer(no_args_is_help=True, help="Credentials, the broker's configuration, and the devices' health.")

FleetOption = Annotated[Path, typer.Option(metavar="DIR", envvar="EDGEMAPO_FLEET", help="The fleet's folder.")]
Name = Annotated[str, typer.Argument(help="A device's name.")]
_HERE = Path("fleet")


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder.")],
    host: Annotated[list[str], typer.Option(help="Where devices find the broker. Repeat it for several.")],
    port: Annotated[int, typer.Option(help="The broker's port.")] = 8883,
    external: Annotated[bool, typer.Option("--external", help="Use an existing broker.")] = False,
    ca: Annotated[Path | None, typer.Option(metavar="FILE", help="An existing broker's authority.")] = None,
    prefix: Annotated[str, typer.Option(help="The first levels of every topic.")] = PREFIX,
) -> None:
    """Make a fleet: a certificate authority, and Mosquitto's certificate and configuration."""
    from ...aggregator.fleet.folder import init

    hosts = init(folder, host, port=port, external=external, ca=ca, prefix=prefix).facts.aggregator.hosts
    print(f"Made the fleet {folder}. Devices will try {', '.join(hosts)}. It holds secrets: keep a private copy.")


@app.command()
def revoke(name: Name, fleet: FleetOption = _HERE) -> None:
    """Shut a device out. A running broker drops it within a second."""
    from ...aggregator.fleet.folder import Fleet

    (opened := Fleet(fleet)).revoke(name)
    print(f"Revoked {name}." + " Now remove its account from your broker." * opened.facts.external)


@app.command()
def plug(
    name: Name,
    kind: Annotated[str, typer.Option(help="tasmota, shelly1 (Gen1) or shelly2 (Gen2 and later).")] = "",
    topic: Annotated[str, typer.Option(help="Tasmota's Topic, or a Shelly's id or topic prefix.")] = "",
    remove: Annotated[bool, typer.Option("--remove", help="Forget the plug, and shut it out.")] = False,
    fleet: FleetOption = _HERE,
) -> None:
    """Measure a device's energy with a smart plug, and print the plug's broker credential."""
    from ...aggregator.fleet.folder import Fleet

    if (kind or topic) if remove else not (kind and topic):
        raise UserError("Give both --kind and --topic, or --remove alone.")
    opened = Fleet(fleet)
    if remove:
        opened.unplug(name)
        return print(
            f"Removed the plug of {name}." + " Now remove its account from your broker." * opened.facts.external
        )
    added, broker = opened.plug(name, kind, topic), opened.facts.aggregator
    print("Enter these in the plug's MQTT settings, with TLS on:")
    print(f"  host      {broker.hosts[0]}\n  port      {broker.port}")
    print(f"  user      {added.username}\n  password  {added.password}\n  topic     {added.topic}")
    if opened.facts.external:
        print(f"Give your broker that account, and the rules in {fleet / 'access'}.")
    if kind == "shelly1":
        print("A Gen1 Shelly has no TLS, so it needs a bridge: see docs/guides/energy.md.")
    print("It is read from the next time that `edgemapo serve` starts.")


@app.command()
def phones(
    port: Annotated[int | None, typer.Option(help="The HTTPS port for phones.")] = None,
    host: Annotated[
        list[str] | None, typer.Option(help="Where phones find this machine. Repeat it for several.")
    ] = None,
    certificate: Annotated[Path | None, typer.Option(metavar="FILE", help="Your own, with its chain, as PEM.")] = None,
    key: Annotated[Path | None, typer.Option(metavar="FILE", help="The key of your certificate, as PEM.")] = None,
    fleet_authority: Annotated[bool, typer.Option("--fleet-authority", help="Stop using your certificate.")] = False,
    fleet: FleetOption = _HERE,
) -> None:
    """Show or set the port, the hosts and the certificate that phones see."""
    from ...aggregator.fleet.folder import Fleet
    from ...aggregator.phones.site import configure
    from ...flashing.flash_phone import trust_steps

    site = configure(
        Fleet(fleet), port=port, hosts=host or (), certificate=certificate, key=key, fleet_authority=fleet_authority
    )
    print(f"Phones reach this fleet at {' or '.join(map(site.origin, site.hosts))}.")
    print(trust_steps(site.origin(site.hosts[0]), site.fingerprint))


def _ago(moment: float | None) -> str:
    if moment is None:
        return "never"
    seconds = max(0, time.time() - moment)
    unit, size = next(pair for pair in (("d", 86400), ("h", 3600), ("min", 60), ("s", 0)) if seconds >= 2 * pair[1])
    return f"{seconds / (size or 1):.0f} {unit} ago"


@app.command()
def status(fleet: FleetOption = _HERE, json: Json = False) -> None:
    """Show each device's last contact, version, rows of data and last crash."""
    from ...aggregator.fleet_status import status

    devices = status(fleet)
    if json:
        return print(json_text.dumps(devices, indent=2))
    table = Table("Device", "State", "Last contact", "Version", "Rows", "Last crash", box=box.SIMPLE_HEAD)
    for name, device in devices.items():
        state = ": ".join(filter(None, (device["state"], device["reason"])))
        cells = (name, state, _ago(device["last_contact"]), device["version"], device["rows"], device["last_crash"])
        table.add_row(*(printable("-" if cell is None else str(cell)) for cell in cells))
    Console(markup=False, highlight=False).print(table if devices else "No device has been flashed yet.")


@app.command()
def logs(name: Name, fleet: FleetOption = _HERE) -> None:
    """Show the end of a device's log, as it last sent it."""
    from ...aggregator.fleet_status import logs

    print(printable(logs(fleet, name)))
