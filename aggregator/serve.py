"""The aggregator, driven by MQTT and the clock."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from ..core.address import AGGREGATOR, Address, down_topic, up_topic
from ..core.bundle import Bundle
from ..core.files import PathLike
from ..core.link import Connection, Delivery, Link
from ..edge_client.data import read_table
from .report import report
from .rounds import Aggregator
from .store import write_run

log = logging.getLogger(__name__)

Watch = Callable[[Aggregator], None]


def serve(
    bundle: PathLike,
    out: PathLike,
    *,
    broker: str | None = None,
    port: int = 1883,
    ca: PathLike | None = None,
    test_data: PathLike | None = None,
    watch: Watch | None = None,
    on_tick: Watch | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Run the rounds, or resume those in `out`, and return the report.

    With no `broker` URL, a broker starts on loopback at `port`. `watch` is called after each committed round
    and evaluation, and `on_tick` at least five times a second; either can end the run by raising.
    """
    opened = Bundle(bundle)
    table = read_table(test_data) if test_data else None
    with ExitStack() as stack:
        store = stack.enter_context(write_run(out, opened, settings))
        if broker:
            address = Address.from_url(broker, ca)
        else:
            from .embedded_broker import embedded_broker

            address = stack.enter_context(embedded_broker(port))
        link = Link(address, AGGREGATOR, [up_topic(address.prefix, "+")])
        aggregator = Aggregator(
            store,
            lambda name, payload: link.publish(down_topic(address.prefix, name), payload),
            test_data=table,
            watch=watch,
        )
        stack.enter_context(link)
        log.info("Serving %s from round %d at %s.", opened.manifest.name, store.round, address)
        while not aggregator.done:
            match link.receive(timeout_s=0.2):
                case Connection():
                    aggregator.switchboard.connected()
                case Delivery(topic, payload):
                    aggregator.switchboard.receive(topic.rpartition("/")[2], payload, time.monotonic())
            aggregator.tick(time.monotonic())
            if on_tick:
                on_tick(aggregator)
    return report(out)
