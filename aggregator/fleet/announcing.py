"""Answers for the fleet's `.local` name with this machine's addresses, whatever they become."""

import logging
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

import ifaddr
from zeroconf import Error, ServiceInfo, Zeroconf

from ...core.mqtt.address import is_loopback

log = logging.getLogger(__name__)

_SERVICE = "_secure-mqtt._tcp.local."
_CHECK_S = 2.0


def local_addresses() -> list[str]:
    found = (each.ip for adapter in ifaddr.get_adapters() for each in adapter.ips)
    return sorted(ip for ip in found if isinstance(ip, str) and not is_loopback(ip))


@contextmanager
def announcing(host: str, port: int) -> Iterator[None]:
    stopping = threading.Event()

    def announce(addresses: list[str]) -> None:
        name = f"{host.removesuffix('.local')}.{_SERVICE}"
        with closing(Zeroconf(interfaces=addresses)) as responder:
            service = ServiceInfo(_SERVICE, name, port, parsed_addresses=addresses, server=f"{host}.")
            responder.register_service(service, cooperating_responders=True)
            while not stopping.wait(_CHECK_S) and local_addresses() == addresses:
                pass

    def follow() -> None:
        while not stopping.is_set():
            try:
                if addresses := local_addresses():
                    announce(addresses)
                    continue
            except (OSError, Error) as error:
                log.warning("Cannot announce %s: %s. Devices must use another of the fleet's hosts.", host, error)
                stopping.wait(60)
            stopping.wait(_CHECK_S)

    thread = threading.Thread(target=follow, name="announcing", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join(3)
