"""A real device: the protocol, driven by MQTT and the clock. Training runs here, off the network's thread."""

import os
import random
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from ..core import messages
from ..core.address import Address, check_name, down_topic, up_topic
from ..core.files import PathLike
from ..core.link import Connection, Delivery, Link
from ..core.messages import Departure
from .data import Table, read_table
from .device import Device
from .meter import Meter
from .state import StateFolder
from .workspace import LocalWorkspace


def client(
    *,
    broker: str,
    name: str,
    data: PathLike | Table,
    state: PathLike | None = None,
    once: bool = False,
    ca: PathLike | None = None,
    threads: int = 1,
    wait_s: float = 5.0,
) -> None:
    """Be the device `name`: train in every run at `broker` or, with `once`, until one ends.

    `state` is the folder where the model is kept between starts. `wait_s` is how long to try for the first
    connection; a connection that is lost later is tried for ever.
    """
    address = Address.from_url(broker, ca)
    check_name(name)
    table = read_table(data)
    home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    boot, up = random.SystemRandom().getrandbits(32), up_topic(address.prefix, name)
    link = Link(
        address,
        name,
        [down_topic(address.prefix, name), down_topic(address.prefix, None)],
        will=Delivery(up, messages.encode(Departure(boot))),
        patience_s=wait_s,
    )
    with closing(StateFolder(Path(state or home / "edgemapo" / name))) as folder, link:
        workspace = LocalWorkspace(name, table, folder, Meter(link.traffic), threads)
        device = Device(name, boot, workspace, partial(link.publish, up))
        while not (once and device.finished):
            match link.receive(timeout_s=1):
                case Connection():
                    device.connected(time.monotonic())
                case Delivery(_, payload):
                    device.receive(payload, time.monotonic())
            device.tick(time.monotonic())
