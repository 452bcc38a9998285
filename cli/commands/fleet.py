"""The `fleet` command and its subcommands."""

from pathlib import Path
from typing import Annotated

import typer

from ...aggregator.reporting.wording import printable
from ...core.errors import UserError
from ...core.mqtt.address import PREFIX
from ..display.fleet import show_status
from ..options import Json

app = typer.Typer(no_args_is_help=True, help="Credentials, the broker's configuration, and the devices' health.")

FleetOption = Annotated[Path, typer.Option(metavar="DIR", envvar="EDGEMAPO_FLEET", help="The fleet's folder.")]
Name = Annotated[str, typer.Argument(help="A device's name.")]
_HERE = Path("fleet")


def _say_removed(text: str, *, external: bool) -> None:
    print(f"{text} Now remove its account from your broker." if external else text)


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
    _say_removed(f"Revoked {name}.", external=opened.facts.external)


@app.command()
def forget(name: Name, fleet: FleetOption = _HERE) -> None:
    """Shut a device out, and erase it from the fleet's status."""
    from ...aggregator.fleet.folder import Fleet

    (opened := Fleet(fleet)).forget(name)
    text = f"Forgot {name}. The runs that it took part in keep its name, its figures and what it taught their models."
    _say_removed(text, external=opened.facts.external)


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
        return _say_removed(f"Removed the plug of {name}.", external=opened.facts.external)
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
    from ..display.phones import trust_steps

    site = configure(
        Fleet(fleet), port=port, hosts=host or (), certificate=certificate, key=key, fleet_authority=fleet_authority
    )
    print(f"Phones reach this fleet at {' or '.join(map(site.origin, site.hosts))}.")
    print(trust_steps(site.origin(site.hosts[0]), site.fingerprint))


@app.command()
def status(fleet: FleetOption = _HERE, json: Json = False) -> None:
    """Show each device's last contact, version, rows of data and last crash."""
    from ...aggregator.fleet_status import status

    show_status(status(fleet), json)


@app.command()
def logs(name: Name, fleet: FleetOption = _HERE) -> None:
    """Show a device's recent warnings and crashes. Their full text stays on the device."""
    from ...aggregator.fleet_status import logs

    print(printable(logs(fleet, name)))
