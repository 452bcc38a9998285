"""Large things travel in chunks that the receiver asks for, so it sets the pace and can resume."""

import hashlib
import io
from collections.abc import Callable
from typing import BinaryIO

from ..errors import PeerError
from . import messages
from .messages import MAX_PAYLOAD_BYTES, Chunk, Fetch, Message, Offer

CHUNK_BYTES = 1 << 18
_WINDOW = 4  # chunks asked for and not yet here
_FIRST_WAIT_S, _LONGEST_WAIT_S = 10.0, 120.0


class Download:
    """Fills `sink` up to `size` bytes, starting from what it already holds."""

    def __init__(self, name: str, size: int, sink: BinaryIO, send: Callable[[Fetch], None], now: float) -> None:
        self.name, self.size, self.sink, self._send = name, size, sink, send
        if sink.seek(0, io.SEEK_END) > size:  # then it is not a part of this
            sink.truncate(0)
        self._have = self._asked = sink.seek(0, io.SEEK_END)
        self._wait_s = _FIRST_WAIT_S
        self.gone = False
        self.restart(now)

    @property
    def complete(self) -> bool:
        return self._have >= self.size

    def restart(self, now: float) -> None:
        """Take what was asked for as lost."""
        self._asked = self._have
        self._ask(now, window=1)

    def receive(self, chunk: Chunk, now: float) -> None:
        if (chunk.name, chunk.offset) != (self.name, self._have):
            return
        self.gone = not 0 < len(chunk.data) <= self.size - self._have
        if not self.gone:
            self._have += self.sink.write(chunk.data)
            self._asked = max(self._asked, self._have)
            self._ask(now, _WINDOW)

    def tick(self, now: float) -> None:
        if now >= self._retry_at:
            self._wait_s = min(2 * self._wait_s, _LONGEST_WAIT_S)
            self.restart(now)

    def _ask(self, now: float, window: int) -> None:
        self._retry_at = now + self._wait_s
        while self._asked < min(self.size, self._have + window * CHUNK_BYTES):
            size = min(CHUNK_BYTES, self.size - self._asked)
            self._send(Fetch(self.name, self._asked, size))
            self._asked += size


def serve_chunk(fetch: Fetch, source: BinaryIO | None) -> Chunk:
    if fetch.offset < 0 or fetch.size < 1:
        raise PeerError("malformed", "a fetch of no bytes")
    if source is None:
        return Chunk(fetch.name, fetch.offset, b"")
    source.seek(fetch.offset)
    return Chunk(fetch.name, fetch.offset, source.read(min(fetch.size, CHUNK_BYTES)))


class Channel:
    """Messages of any size to and from one peer. One large message can be under way in each direction."""

    def __init__(self, publish: Callable[[bytes], None], largest_bytes: int = MAX_PAYLOAD_BYTES) -> None:
        self._publish = publish
        self.largest_bytes = largest_bytes
        self._offered: dict[str, bytes] = {}
        self._incoming: Download | None = None

    def send(self, message: Message) -> None:
        payload = messages.encode(message)
        if len(payload) > MAX_PAYLOAD_BYTES:
            name = "message-" + hashlib.sha256(payload).hexdigest()[:16]
            self._offered = {name: payload}
            payload = messages.encode(Offer(name, len(payload)))
        self._publish(payload)

    def withdraw(self) -> None:
        """Free the large message on offer: the peer has shown that it arrived."""
        self._offered = {}

    @property
    def receiving(self) -> bool:
        return self._incoming is not None

    def receive(self, payload: bytes, now: float) -> Message | None:
        """The message that `payload` is or completes, if any."""
        if len(payload) > MAX_PAYLOAD_BYTES:
            raise PeerError("wrong-size", f"{len(payload)} bytes is over the limit of {MAX_PAYLOAD_BYTES}")
        match message := messages.decode(payload):
            case Offer(name, size):
                if not MAX_PAYLOAD_BYTES < size <= self.largest_bytes:
                    raise PeerError("wrong-size", f"no message of this run has {size} bytes")
                if self._incoming is None or self._incoming.name != name:
                    self._incoming = Download(name, size, io.BytesIO(), self.send, now)
            case Fetch(name) if name.startswith("message-"):
                self.send(serve_chunk(message, io.BytesIO(self._offered.get(name, b""))))
            case Chunk(name) if name.startswith("message-"):
                return self._collect(message, now)
            case _:
                return message
        return None

    def restart(self, now: float) -> None:
        """The peer has been away, so ask again now."""
        if self._incoming:
            self._incoming.restart(now)

    def tick(self, now: float) -> None:
        if self._incoming:
            self._incoming.tick(now)

    def _collect(self, chunk: Chunk, now: float) -> Message | None:
        if (download := self._incoming) is None:
            return None
        download.receive(chunk, now)
        if download.gone or download.complete:
            self._incoming = None
        if not download.complete:
            return None
        assert isinstance(download.sink, io.BytesIO)
        return messages.decode(download.sink.getvalue())
