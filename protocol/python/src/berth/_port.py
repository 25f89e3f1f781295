"""One TCP connection to the guest, carried by a WebSocket."""

from __future__ import annotations

from websockets.exceptions import ConnectionClosed

from . import _websocket

_CHUNK = 32 << 10


class AsyncPort:
    """A TCP connection to a port of the guest. It ends at a pause, and with the token that opened it."""

    def __init__(self, connection: _websocket.Connection) -> None:
        self._connection = connection
        self._read_all = False

    async def __aenter__(self) -> AsyncPort:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def read(self) -> bytes:
        """Returns the next bytes, and none only if the guest has finished. Any other ending is an error."""
        while not self._read_all:
            try:
                message = await self._connection.recv()
            except ConnectionClosed as closed:
                raise _websocket.explain(closed) from closed
            if message:
                return message.encode() if isinstance(message, str) else message
            self._read_all = isinstance(message, bytes)  # empty text is a heartbeat
        return b""

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), _CHUNK):
            await self._send(data[start : start + _CHUNK])

    async def close_write(self) -> None:
        """Tells the guest that there is no more to read."""
        await self._send(b"")

    async def close(self) -> None:
        await self._connection.close()

    async def _send(self, message: bytes) -> None:
        try:
            await self._connection.send(message)
        except ConnectionClosed as closed:
            raise _websocket.explain(closed) from closed
