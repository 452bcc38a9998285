"""A real device: the protocol, driven by MQTT and the clock. Training runs here, off the network's thread."""

import dataclasses
import random
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TypedDict, Unpack

from ..core.errors import UserError
from ..core.files import PathLike
from ..core.mqtt.address import Address, down_topic, up_topic
from ..core.mqtt.link import Connection, Delivery, Link
from ..core.protocol import messages
from ..core.protocol.messages import Departure
from .data.local_rows import LocalRows
from .data.source import summary
from .data.table import Table
from .device import Device
from .engine.loading import load_engine
from .meters.energy import find_meter
from .meters.meter import Meter
from .meters.sensors import Sensors
from .service.echo import EchoWatch
from .service.health import Journal, default_state_folder
from .service.kit import Engine, Options, read_kit
from .service.watchdog import Watchdog
from .service.workspace import LocalWorkspace
from .state import StateFolder


class ClientKeywords(TypedDict, total=False):
    """The fields of `Options` that a caller may override. A test keeps the two in step."""

    engine: Engine
    threads: int
    meter: str
    shunt_ohms: float
    memory_budget_mib: int
    max_temperature_c: float
    min_battery_percent: int


def device_link(address: Address, name: str, patience_s: float | None, will: Delivery | None = None) -> Link:
    topics = [down_topic(address.prefix, name), down_topic(address.prefix, None)]
    return Link(address, name, topics, will=will, patience_s=patience_s)


def client(
    *,
    kit: PathLike | None = None,
    broker: str | None = None,
    name: str | None = None,
    data: PathLike | Table | None = None,
    state: PathLike | None = None,
    once: bool = False,
    ca: PathLike | None = None,
    wait_s: float | None = None,
    one_run: bool = False,
    **overrides: Unpack[ClientKeywords],
) -> None:
    """Be a device: train in every run that the broker carries or, with `once`, until one ends.

    Give a `kit`, or `broker`, `name` and `data`. `state` is the folder where the model is kept between starts.
    `wait_s` is how long to try for the first connection: 5 s, or for ever with a kit. A connection that is
    lost later is always tried for ever. `overrides` are fields of `Options`. With `one_run`, the
    announcement of a second run raises `NewRun`, so that the caller can start a fresh process for it.
    """
    if kit and not (broker or name):
        credential, options = read_kit(kit)
        address, name = credential.address, credential.name
    elif broker and name and data and not kit:
        address, options, wait_s = Address.from_url(broker, ca), Options(), 5.0 if wait_s is None else wait_s
    else:
        raise UserError("A client needs either --kit, or all of --broker, --name and --data.")
    options = dataclasses.replace(options, **{key: value for key, value in overrides.items() if value is not None})
    load_engine(options.engine)
    if data:
        summary(data)  # a wrong file is named now, not when a run begins
    home = default_state_folder(name)
    boot, up = random.SystemRandom().getrandbits(32), up_topic(address.prefix, name)
    link, watchdog = device_link(address, name, wait_s, Delivery(up, messages.encode(Departure(boot)))), Watchdog()
    with ExitStack() as stack:
        folder = stack.enter_context(closing(StateFolder(Path(state or home))))
        journal = stack.enter_context(Journal(folder.folder))
        energy = find_meter(options.meter, options.shunt_ohms)
        sensors = stack.enter_context(closing(Sensors()))
        meter = Meter(link.traffic, energy and stack.enter_context(closing(energy)), sensors)
        stack.callback(meter.close)
        stack.enter_context(link)
        workspace = LocalWorkspace(
            LocalRows(name, data or options.data),
            folder,
            meter,
            options,
            journal=journal,
            unattended=not data,
            one_run=one_run,
            on_step=watchdog.feed,
        )
        device = Device(name, boot, workspace, partial(link.publish, up))
        echo = EchoWatch(link, name)
        while not (once and device.finished):
            watchdog.feed()
            echo.see(event := link.receive(timeout_s=1), time.monotonic())
            match event:
                case Connection():
                    device.connected(time.monotonic())
                case Delivery(_, payload):
                    device.receive(payload, time.monotonic())
            device.tick(time.monotonic())
            folder.tick()
