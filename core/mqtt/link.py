"""The MQTT connection. It reconnects by itself, counts its bytes, and hands what arrives to the caller's thread.

Everything goes at QoS 0 on a clean session: a broker's acknowledgement says nothing about the receiver, so the
protocol has receipts and retries of its own, and needs the broker to remember nothing.
"""

import logging
import random
import socket
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from paho.mqtt.client import Client, MQTTMessage, MQTTMessageInfo
from paho.mqtt.enums import CallbackAPIVersion

from ..errors import UserError
from ..notices import notice, warn
from .address import Address
from .inbox import Connection, Delivery, Inbox
from .lookup import candidates

log = logging.getLogger(__name__)

KEEPALIVE_S = 30
_HANDSHAKE_S = 15
_LONGEST_PAUSE_S = 10.0
_LARGEST_PACKET_BYTES = 4 << 20
_MOST_UNSENT_BYTES = 16 << 20
_BRIEF_CONNECTIONS = 3  # in a row, before another client is suspected


@dataclass
class Traffic:
    """MQTT bytes on the socket, inside TLS."""

    up: int = 0
    down: int = 0


class _CountingClient(Client):
    traffic: Traffic

    def _sock_send(self, buf: bytes | bytearray) -> int:
        sent = super()._sock_send(buf)
        self.traffic.up += sent
        return sent

    def _sock_recv(self, bufsize: int) -> bytes:
        if bufsize > _LARGEST_PACKET_BYTES:  # paho asks for all that is left of a packet, and would hold it whole
            raise ConnectionError("the packet is too large")
        received = super()._sock_recv(bufsize)
        self.traffic.down += len(received)
        return received


def tls_context(address: Address) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cadata=address.authority)
    except (ssl.SSLError, TypeError):
        raise UserError("The certificate authority's file holds no certificate. Give it in PEM form.") from None
    context.check_hostname = not address.pinned
    context.verify_flags |= ssl.VERIFY_X509_STRICT if address.pinned else 0
    return context


class Link:
    """Use as a context manager. Entering waits `patience_s` for a connection; None never gives up or waits."""

    def __init__(
        self,
        address: Address,
        name: str,
        topics: Sequence[str],
        *,
        will: Delivery | None = None,
        patience_s: float | None = 5.0,
    ) -> None:
        self.address, self._name, self._topics, self._will = address, name, topics, will
        self._patience_s = patience_s
        self._context = tls_context(address) if address.tls else None
        self.traffic = Traffic()
        self.failure = "no answer"
        self.host = address.hosts[0]  # the last that took a connection
        self._errand: Callable[[], None] | None = None
        self._inbox = Inbox()
        self._client: Client | None = None
        self._unsent, self._unsent_bytes = deque[tuple[Client, MQTTMessageInfo, int]](), 0
        self._reached, self._closing, self._dropped = threading.Event(), threading.Event(), threading.Event()
        self._lost = threading.Event()
        self._thread = threading.Thread(target=self._keep_connected, name="link", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        if self._patience_s is not None and not self._reached.wait(self._patience_s):
            self._closing.set()
            raise UserError(
                f"Cannot connect to the broker at {self.address}: {self.failure}. "
                "Check that it is running, and its address and credential."
            )
        return self

    def __exit__(self, *_: object) -> None:
        if self._will:
            self.publish(self._will.topic, self._will.payload)
        if self._unsent:
            self._has_left(*self._unsent[-1][:2], patience_s=2)
        self._closing.set()
        self._dropped.set()
        self._thread.join(2)

    def publish(self, topic: str, payload: bytes) -> None:
        """Send, or drop if the link is down. It waits while too much is still unsent."""
        if not (client := self._client):
            return
        self._unsent.append((client, client.publish(topic, payload), len(payload)))
        self._unsent_bytes += len(payload)
        while self._unsent:
            full = self._unsent_bytes > _MOST_UNSENT_BYTES
            if self._has_left(*self._unsent[0][:2], patience_s=0.2 * full):
                self._unsent_bytes -= self._unsent.popleft()[2]
            elif not full:
                return

    def receive(self, timeout_s: float) -> Connection | Delivery | None:
        return self._inbox.get(timeout_s)

    def receive_all(self, timeout_s: float) -> Iterator[Connection | Delivery | None]:
        """What is waiting now or, if nothing is, the next to come."""
        return (self._inbox.get(timeout_s) for _ in range(len(self._inbox) or 1))

    def is_rivalled(self, patience_s: float) -> bool:
        """Call on entering. A broker keeps one connection a name, so a client that we ousted soon ousts us."""
        return self._lost.wait(patience_s)

    @property
    def connected(self) -> bool:
        return self._client is not None

    def interrupt(self, errand: Callable[[], None]) -> None:
        """Disconnect with no will, run `errand` on the link's thread, and connect again."""
        self._errand = errand
        self._dropped.set()

    def _has_left(self, client: Client, message: MQTTMessageInfo, patience_s: float) -> bool:
        """True also if it never will, because its connection is gone."""
        with suppress(RuntimeError, ValueError):
            if patience_s and client is self._client:
                message.wait_for_publish(patience_s)
            return client is not self._client or message.is_published()
        return True

    def _keep_connected(self) -> None:
        pause_s, told, brief = 0.1, "", 0
        while not self._closing.is_set():
            started, failures = time.monotonic(), []
            for host in (each for name in self.address.hosts for each in self._candidates(name)):
                try:
                    self._hold_connection(host)
                    brief = 0 if time.monotonic() - started > 2 * _LONGEST_PAUSE_S else brief + 1
                    rival = f"the connection keeps being lost; does another client use the name {self._name}?"
                    failures = [rival if brief >= _BRIEF_CONNECTIONS else "the connection was lost"]
                    break
                except (OSError, UnicodeError) as error:
                    cause = getattr(error, "strerror", None) or str(error)
                    failures.append(f"{host}: {cause}" if len(self.address.hosts) > 1 else cause)
            if errand := self._errand:
                self._errand = None
                errand()
                continue
            self.failure = "; ".join(failures)
            steady = time.monotonic() - started > _LONGEST_PAUSE_S
            pause_s = 0.1 if steady else min(1.5 * pause_s, _LONGEST_PAUSE_S)
            if self._closing.wait(pause_s * random.uniform(0.5, 1)):  # so that a fleet does not return all at once
                return
            if (self._reached.is_set() or self._patience_s is None) and (steady or self.failure != told):
                told = self.failure
                warn(log, notice("no broker"), "Retrying the broker at %s: %s", self.address, told)

    def _candidates(self, host: str) -> list[str]:
        return candidates(host) if self.address.pinned else [host]  # otherwise TLS must check the name

    def _hold_connection(self, host: str) -> None:
        """Return when a working connection ends; OSError if none came about."""
        client = _CountingClient(
            CallbackAPIVersion.VERSION2, f"{self.address.prefix}-{self._name}", reconnect_on_failure=False
        )
        client.traffic = self.traffic
        settled, dropped = threading.Event(), threading.Event()
        self._dropped, refusal = dropped, ["the broker closed the connection"]

        def on_connect(_client: Client, _data: Any, _flags: Any, code: Any, _properties: Any) -> None:
            if code.is_failure:
                refusal[0] = f"the broker refused the credential ({code})"
            else:
                client.subscribe([(topic, 0) for topic in self._topics])

        def on_subscribe(_client: Client, _data: Any, _id: int, codes: Any, _properties: Any) -> None:
            if any(code.is_failure for code in codes):
                refusal[0] = f"the broker does not let us read {', '.join(self._topics)}"
            else:
                refusal.clear()
                self._client, self.host = client, host
                self._inbox.put(Connection())
                self._reached.set()
            settled.set()

        def on_message(_client: Client, _data: Any, message: MQTTMessage) -> None:
            self._inbox.put(Delivery(message.topic, bytes(message.payload)))

        def on_disconnect(*_: object) -> None:
            settled.set()
            dropped.set()

        def on_socket_open(_client: Client, _data: Any, opened: Any) -> None:
            opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Nagle adds 40 ms to a round trip

        client.on_connect, client.on_subscribe, client.on_message = on_connect, on_subscribe, on_message
        client.on_disconnect, client.on_socket_open = on_disconnect, on_socket_open
        if self._context:
            client.tls_set_context(self._context)
        if self.address.username:
            client.username_pw_set(self.address.username, self.address.password)
        if self._will:
            client.will_set(self._will.topic, self._will.payload)
        client.connect(host, self.address.port, KEEPALIVE_S)
        client.loop_start()
        try:
            if not settled.wait(_HANDSHAKE_S):
                raise TimeoutError("what answers there does not speak MQTT")
            if refusal:
                raise ConnectionError(refusal[0])
            if not self._closing.is_set():
                dropped.wait()
                self._lost.set()
        finally:
            self._client = None
            client.disconnect()
            client.loop_stop()
