"""The aggregator, driven by MQTT and the clock."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any, Unpack

from ..core.bundle import Bundle
from ..core.errors import UserError
from ..core.files import PathLike, lock_folder
from ..core.mqtt.address import AGGREGATOR, Address, down_topic, up_topic
from ..core.mqtt.inbox import Connection, Delivery
from ..core.mqtt.link import Link
from ..edge_client.data.source import read_table
from .brokers.mosquitto import running_mosquitto
from .fleet.folder import Fleet
from .fleet.plug_meters import PlugMeters
from .fleet.waiting import WaitingNotes
from .fleet_status import StatusKeeper
from .phones.watching import welcoming_phones
from .report import report
from .reporting.dashboard import Dashboard, showing
from .round_record import OnRound, RoundNotifier, check_on_round
from .rounds.course import Aggregator
from .setting_keywords import SettingKeywords
from .settings import resolve
from .store.data_digest import data_digest
from .store.database import write_run
from .strategy.choosing import choose_strategy
from .timetable import parse_every, parse_until, set_timetable

log = logging.getLogger(__name__)

OnTick = Callable[[Aggregator], None]
_RIVAL_S = 1.0


@contextmanager
def fleet_broker(fleet: Fleet) -> Iterator[Address]:
    """Hold the fleet, run its broker unless that is someone else's, and open its port for phones."""
    with ExitStack() as stack:
        stack.enter_context(lock_folder(fleet.folder, f"Another aggregator is serving {fleet.folder}. Stop it first."))
        if not fleet.facts.external:
            stack.enter_context(running_mosquitto(fleet))
        if fleet.facts.announced:
            from .fleet.announcing import announcing

            stack.enter_context(announcing(fleet.facts.announced, fleet.address.port))
        stack.enter_context(welcoming_phones(fleet))
        yield fleet.address


def _check_alone(link: Link) -> None:
    """What arrives meanwhile is dropped. The announcement asks again, and two replies would double a download."""
    if link.is_rivalled(_RIVAL_S):
        raise UserError(
            f"Another aggregator is serving {link.address}: it took the connection back. "
            "Stop it first, or give this run another prefix in the broker's URL."
        )
    list(link.receive_all(timeout_s=0))


def check_options(
    bundle: PathLike, *, every: str | None, until: str | None, **settings: Unpack[SettingKeywords]
) -> None:
    """Refuse now what `serve` would refuse later, when it runs as a service and nobody is looking."""
    choose_strategy(resolve(Bundle(bundle), dict(settings)), settings.get("strategy"))
    parse_every(every or 0)
    parse_until(until or "never")


def serve(
    bundle: PathLike,
    out: PathLike,
    *,
    fleet: PathLike | None = None,
    broker: str | None = None,
    port: int = 1883,
    ca: PathLike | None = None,
    test_data: PathLike | None = None,
    every: str | float | None = None,
    until: str | float | None = None,
    dashboard: Dashboard | None = None,
    on_round: OnRound | None = None,
    on_tick: OnTick | None = None,
    **settings: Unpack[SettingKeywords],
) -> dict[str, Any]:
    """Run the rounds, or resume those in `out`, and return the report.

    With neither a `fleet` folder nor a `broker` URL, a broker starts on loopback at `port`.
    Rounds start at least `every` apart, such as "10m". `until` ends the run: "7d", "06:00", a date, or "95%".
    With `dashboard`, the live page and the Prometheus endpoint are served there.
    `on_round` is given a `RoundRecord` after each committed round. If it raises, the run stops, the exception
    reaches the caller, and the same call resumes with the next round.
    `on_tick` is for edgemapo's own use: it is given the aggregator's internals at least five times a second.
    """
    check_on_round(on_round)
    if fleet and broker:
        raise UserError("Give --fleet or --broker, not both. `fleet init --external` ties a fleet to your broker.")
    every_s = None if every is None else parse_every(every)
    end = None if until is None else parse_until(until)
    opened, members = Bundle(bundle), Fleet(fleet) if fleet else None
    table = read_table(test_data, opened.manifest.rows, tokenizer=opened.tokenizer) if test_data else None
    with ExitStack() as stack:
        inputs = {"test data": data_digest(test_data)}
        store = stack.enter_context(
            write_run(out, opened, dict(settings), inputs=inputs, until=end.text if end else None)
        )
        set_timetable(store, every_s, end, rounds_chosen=settings.get("rounds") is not None)
        if members:
            address = stack.enter_context(fleet_broker(members))
        elif broker:
            address = Address.from_url(broker, ca)
        else:
            from .brokers.embedded import embedded_broker

            address = stack.enter_context(embedded_broker(port))
        plugs = PlugMeters(members.plugs() if members else [], store)
        link = Link(address, AGGREGATOR, [up_topic(address.prefix, "+"), *plugs.topics])
        aggregator = Aggregator(
            store,
            lambda name, payload: link.publish(down_topic(address.prefix, name), payload),
            strategy=settings.get("strategy"),
            test_data=table,
            prefix=address.prefix,
        )
        notifier = RoundNotifier(aggregator, out, on_round)
        stack.enter_context(link)
        if broker or (members and members.facts.external):
            _check_alone(link)
            aggregator.switchboard.connected()
        keeper = members and stack.enter_context(closing(StatusKeeper(members, aggregator.switchboard.members)))
        log.info("Serving %s from round %d at %s.", opened.manifest.name, store.round, address)
        if dashboard:
            stack.enter_context(showing(aggregator, dashboard, members.names() if members else ()))
        wanted = store.settings.min_devices or 1
        waiting = WaitingNotes(members, aggregator.switchboard.members, wanted=wanted, prefix=address.prefix)
        while not aggregator.done:
            for event in link.receive_all(timeout_s=0.2):  # or what came in time could be judged late
                match event:
                    case Connection():
                        aggregator.switchboard.connected()
                    case Delivery(topic, payload):
                        if not plugs.receive(topic, payload, aggregator.switchboard, time.monotonic()):
                            aggregator.switchboard.receive(topic.rpartition("/")[2], payload, time.monotonic())
            aggregator.tick(time.monotonic())
            plugs.follow(aggregator.switchboard, time.monotonic())
            notifier.notify()
            waiting.tick(time.monotonic())
            if keeper:
                keeper.tick(time.monotonic())
            if on_tick:
                on_tick(aggregator)
    return report(out)
