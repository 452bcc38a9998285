"""What has arrived and not yet been handled, in bounded memory."""

import queue
import threading
from collections import Counter
from dataclasses import dataclass

_MOST_BYTES, _MOST_BYTES_A_TOPIC = 48 << 20, 4 << 20
_MOST_MESSAGES_A_TOPIC = 100
_OVERHEAD_BYTES = 400


@dataclass(frozen=True)
class Connection:
    """The link is up and subscribed, for the first time or again."""


@dataclass(frozen=True)
class Delivery:
    topic: str
    payload: bytes


class Inbox:
    """A topic has a small share, so one sender's flood crowds out only its own messages."""

    def __init__(self) -> None:
        self._queue, self._lock = queue.SimpleQueue[Connection | Delivery](), threading.Lock()
        self._messages, self._bytes, self._total_bytes = Counter[str](), Counter[str](), 0

    def __len__(self) -> int:
        return self._queue.qsize()

    def put(self, event: Connection | Delivery) -> None:
        """A delivery that does not fit is dropped. The protocol asks again for what it needs."""
        if isinstance(event, Delivery):
            if (
                self._messages[event.topic] >= _MOST_MESSAGES_A_TOPIC
                or self._bytes[event.topic] >= _MOST_BYTES_A_TOPIC
                or self._total_bytes >= _MOST_BYTES
            ):
                return
            self._count(event, 1)
        self._queue.put(event)

    def get(self, timeout_s: float) -> Connection | Delivery | None:
        try:
            event = self._queue.get(timeout=timeout_s)
        except queue.Empty:
            return None
        if isinstance(event, Delivery):
            self._count(event, -1)
        return event

    def _count(self, delivery: Delivery, sign: int) -> None:
        topic, size = delivery.topic, sign * (len(delivery.topic) + len(delivery.payload) + _OVERHEAD_BYTES)
        with self._lock:
            self._total_bytes += size
            self._bytes[topic] += size
            self._messages[topic] += sign
            if not self._messages[topic]:
                del self._messages[topic], self._bytes[topic]
