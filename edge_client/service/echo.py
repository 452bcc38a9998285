"""Noticing that the aggregator does not hear this device, and finding out why."""

import logging
import os

from ...core.mqtt.address import down_topic, up_topic
from ...core.mqtt.inbox import Connection, Delivery
from ...core.mqtt.link import Link
from ...core.mqtt.rights import may_publish
from ...core.notices import notice, warn
from ...core.protocol import messages

log = logging.getLogger(__name__)

_FIRST_QUIET_S, _QUIET_S = 10.0, 120.0  # before the first ping: on a new connection, and on one that has worked
_PING_S, _PINGS = 5.0, 3
_UPKEEP_BYTES = 1000  # more than this between two pings is a large message, arriving over a slow link


class Ping:
    """A request for a file that does not exist, which an aggregator answers whatever its run is doing."""

    def __init__(self, prefix: str, name: str) -> None:
        file = os.urandom(4).hex()
        self.request = Delivery(up_topic(prefix, name), messages.encode(messages.Fetch(file, 0, 1)))
        self.reply = Delivery(down_topic(prefix, name), messages.encode(messages.Chunk(file, 0, b"")))

    def explain_silence(self, allowed: bool | None) -> str:
        """`allowed` is the broker's verdict on the request."""
        if allowed is False:
            return (
                f"The broker does not let this device publish to {self.request.topic}, and drops all that it sends. "
                "Allow that topic in the broker's access rules; a fleet's are in its `access` file."
            )
        right = f"read {self.reply.topic}"
        if allowed is None:
            right = f"publish to {self.request.topic} and {right}"
        return (
            "No answer from the aggregator. Start `edgemapo serve`; if it is running, check that the broker lets "
            f"this device {right}."
        )


class EchoWatch:
    """Pings when nothing has come for this device in a while. If that goes unanswered, it logs why, once."""

    def __init__(self, link: Link, name: str) -> None:
        self._link, self._ping = link, Ping(link.address.prefix, name)
        self._due: float | None = None
        self._bytes_down = 0
        self._pings, self._interrupted, self._explanation = 0, False, ""

    def see(self, event: Connection | Delivery | None, now: float) -> None:
        """Call with each event of the link, and with None when there is none."""
        if isinstance(event, Delivery) and event.topic == self._ping.reply.topic:
            self._due, self._pings, self._explanation = now + _QUIET_S, 0, ""
        elif isinstance(event, Connection):
            self._due = None if self._interrupted else now + _FIRST_QUIET_S
            self._pings, self._interrupted = 0, False
        elif self._due is not None and now >= self._due and self._link.connected:
            earlier, self._bytes_down = self._bytes_down, self._link.traffic.down
            if self._bytes_down - earlier > _UPKEEP_BYTES:
                self._due, self._pings = now + _PING_S, 0
            elif self._pings < _PINGS:
                self._due, self._pings = now + _PING_S, self._pings + 1
                self._link.publish(self._ping.request.topic, self._ping.request.payload)
            else:
                self._due, self._interrupted = None, True
                self._link.interrupt(self._explain)

    def _explain(self) -> None:
        allowed = may_publish(self._link.address, self._link.host, self._ping.request)
        told, self._explanation = self._explanation, self._ping.explain_silence(allowed)
        if self._explanation != told:
            if allowed:  # most likely a device that waits for its next run
                log.info("%s", self._explanation)
            else:
                warn(log, notice("unheard"), "%s", self._explanation)
