"""A broker in this process, for devices on this machine. It has no credentials, so it listens on loopback only."""

import asyncio
import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from amqtt.broker import Broker

from ...core.errors import UserError
from ...core.mqtt.address import Address

_HOST = "127.0.0.1"


def free_port() -> int:
    with socket.create_server((_HOST, 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def embedded_broker(port: int) -> Iterator[Address]:
    try:
        socket.create_server((_HOST, port)).close()
    except (OSError, OverflowError) as error:
        raise UserError(
            f"Cannot start a broker on port {port}: {error}. Choose another with --port or, if a broker is "
            f"there already, use it with --broker mqtt://{_HOST}:{port}."
        ) from None
    for name in ("amqtt", "transitions", "asyncio"):  # they log a traceback for every dropped connection
        logging.getLogger(name).setLevel(logging.CRITICAL)
    config = {
        "listeners": {"default": {"type": "tcp", "bind": f"{_HOST}:{port}"}},
        "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
    }
    stop = threading.Event()

    async def run() -> None:
        broker = Broker(config)
        await broker.start()
        await asyncio.to_thread(stop.wait)
        with suppress(TimeoutError):
            await asyncio.wait_for(broker.shutdown(), 2)

    thread = threading.Thread(target=lambda: asyncio.run(run()), name="broker", daemon=True)
    thread.start()
    try:
        yield Address((_HOST,), port)
    finally:
        stop.set()
        thread.join(5)
