"""Loopback proxies that each act as one device's slow link: a rate and a delay, in each direction.

The rate counts TCP's payload, so neither side pays for packet headers, and nothing is lost.
"""

import asyncio
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

_PACKET_BYTES = 1448
_QUEUED_PACKETS = 1000


class Shape(NamedTuple):
    bits_per_s: float
    delay_s: float


class Lane:
    """One direction of a link, shared by all of its connections."""

    def __init__(self, shape: Shape) -> None:
        self._shape, self._free_at = shape, 0.0
        self._delivered: list[tuple[float, int]] = []

    def bytes_by(self, moment: float) -> int:
        return sum(size for at, size in self._delivered if at <= moment)

    async def carry(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        packets: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(_QUEUED_PACKETS)

        async def take() -> None:
            packet = True
            while packet:
                packet = await source.read(_PACKET_BYTES)
                self._free_at = max(self._free_at, time.monotonic()) + 8 * len(packet) / self._shape.bits_per_s
                await packets.put((self._free_at + self._shape.delay_s, packet))

        async def deliver() -> None:
            while True:
                due, packet = await packets.get()
                await asyncio.sleep(due - time.monotonic())
                if not packet:
                    return sink.write_eof()
                self._delivered.append((time.monotonic(), len(packet)))
                sink.write(packet)
                await sink.drain()

        async with asyncio.TaskGroup() as group:
            group.create_task(take())
            group.create_task(deliver())


class Proxy:
    """It holds connections until `opened` is set. `knocked` says that one has come."""

    port: int

    def __init__(self, target_port: int, shape: Shape, opened: asyncio.Event) -> None:
        self._target_port, self._shape, self._opened = target_port, shape, opened
        self.up, self.down, self.knocked = Lane(shape), Lane(shape), False

    async def connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.knocked, ends = True, [writer]
        try:
            await self._opened.wait()
            await asyncio.sleep(2 * self._shape.delay_s)  # TCP's handshake
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target_port)
            ends.append(far_writer)
            async with asyncio.TaskGroup() as group:
                group.create_task(self.up.carry(reader, far_writer))
                group.create_task(self.down.carry(far_reader, writer))
        except* OSError, asyncio.CancelledError:  # either end has gone, or the links are closing
            pass
        finally:
            for end in ends:
                end.close()


class Links:
    def __init__(self, target_port: int, count: int, shape: Shape) -> None:
        self._opened, self._closed, self._listening = asyncio.Event(), asyncio.Event(), threading.Event()
        self.proxies = [Proxy(target_port, shape, self._opened) for _ in range(count)]

    def open(self) -> float:
        """Let traffic pass on all of them, and return the moment, by `time.monotonic`."""
        opened_at = time.monotonic()
        self._loop.call_soon_threadsafe(self._opened.set)
        return opened_at

    async def _serve(self) -> None:
        self._loop, servers = asyncio.get_running_loop(), []
        try:
            for proxy in self.proxies:
                servers.append(server := await asyncio.start_server(proxy.connect, "127.0.0.1", 0))
                proxy.port = server.sockets[0].getsockname()[1]
        finally:
            self._listening.set()
        await self._closed.wait()
        for server in servers:
            server.close()

    @contextmanager
    def running(self) -> Iterator[Links]:
        thread = threading.Thread(target=lambda: asyncio.run(self._serve()), name="links", daemon=True)
        thread.start()
        self._listening.wait()
        try:
            yield self
        finally:
            self._loop.call_soon_threadsafe(self._closed.set)
            thread.join()
