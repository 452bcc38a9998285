"""MQTT on a WebSocket, passed byte for byte to the fleet's broker, which checks the credential.

Mosquitto's own WebSocket listener is not used: Debian's 2.0 sends large messages through it at about 40 KB/s.
"""

import asyncio
from collections import Counter
from contextlib import suppress

from aiohttp import WSMsgType, web

from ...core.mqtt.address import Address
from ...core.mqtt.link import tls_context
from ...core.protocol.messages import MAX_PAYLOAD_BYTES

MAX_CONNECTIONS = 500
MAX_CONNECTIONS_PER_ADDRESS = 64
MAX_FRAME_BYTES = 2 * MAX_PAYLOAD_BYTES
_UPLOAD_BYTES_PER_S = 20e6
_FRAMES_PER_S = 2000
_ANSWER_S = 10.0
_HEARTBEAT_S = 60.0


async def _upward(socket: web.WebSocketResponse, broker: asyncio.StreamWriter) -> None:
    clock, due = asyncio.get_running_loop().time, 0.0
    async for message in socket:
        if message.type is not WSMsgType.BINARY:
            return
        broker.write(message.data)
        await broker.drain()
        due = max(due, clock() - 1) + len(message.data) / _UPLOAD_BYTES_PER_S + 1 / _FRAMES_PER_S
        await asyncio.sleep(due - clock())  # a second's worth may come at once


async def _downward(broker: asyncio.StreamReader, socket: web.WebSocketResponse) -> None:
    """The broker speaks only once it has judged the credential, so a silent stranger soon loses its place."""
    chunk = await asyncio.wait_for(broker.read(MAX_FRAME_BYTES), _ANSWER_S)
    while chunk:
        await socket.send_bytes(chunk)
        chunk = await broker.read(MAX_FRAME_BYTES)


class Relay:
    def __init__(self, broker: Address) -> None:
        self._broker, self._context = broker, tls_context(broker)
        self._open: Counter[str | None] = Counter()

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        for host in self._broker.hosts:
            with suppress(OSError):
                return await asyncio.wait_for(
                    asyncio.open_connection(host, self._broker.port, ssl=self._context), _ANSWER_S
                )
        raise web.HTTPBadGateway(text="The fleet's broker does not answer. Try again shortly.")

    async def get(self, request: web.Request) -> web.WebSocketResponse:
        socket = web.WebSocketResponse(
            protocols=["mqtt"], max_msg_size=MAX_FRAME_BYTES, compress=False, heartbeat=_HEARTBEAT_S, timeout=1
        )
        if socket.can_prepare(request).protocol != "mqtt":
            raise web.HTTPBadRequest(text="This is not an MQTT connection. Open a WebSocket with the subprotocol mqtt.")
        if self._open.total() >= MAX_CONNECTIONS or self._open[request.remote] >= MAX_CONNECTIONS_PER_ADDRESS:
            raise web.HTTPTooManyRequests(text="Too many phones are connected. Close other tabs, or try again later.")
        place = Counter([request.remote])
        self._open += place
        try:
            await self._carry(request, socket)
        finally:
            self._open -= place
        return socket

    async def _carry(self, request: web.Request, socket: web.WebSocketResponse) -> None:
        reader, writer = await self._connect()
        ways: list[asyncio.Task[None]] = []
        try:
            await socket.prepare(request)
            ways += map(asyncio.create_task, (_upward(socket, writer), _downward(reader, socket)))
            await asyncio.wait(ways, return_when=asyncio.FIRST_COMPLETED)
        finally:
            writer.close()
            for way in ways:
                way.cancel()
            await asyncio.gather(*ways, return_exceptions=True)
        await socket.close()
