"""One WebSocket connection in the life of a socket."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from websockets.exceptions import ConnectionClosed

from . import _codec, _frames, _websocket, models
from ._channel import Channel
from ._frames import Frame
from ._http import CONNECT_TIMEOUT, Gateway
from .errors import APIError, BerthError, ProtocolError, TransportError, from_problem, refusal


class Shared:
    """What a socket, its links and its attachments have in common. Whoever changes it calls notify."""

    session: models.Session  # from the first hello on

    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway
        self.channels: list[Channel] = []
        self.read_only = False
        self.closing = False
        self.ended: BerthError | None = None
        self._changed = asyncio.Event()

    def notify(self) -> None:
        self.channels = [channel for channel in self.channels if not channel.ended]
        self._changed.set()
        self._changed = asyncio.Event()

    async def changed(self) -> None:
        await self._changed.wait()

    async def until(self, ready: Callable[[], object], timeout: float | None = None) -> None:
        deadline = None if timeout is None else time.monotonic() + timeout
        while not ready():
            try:
                await asyncio.wait_for(self._changed.wait(), deadline and deadline - time.monotonic())
            except asyncio.TimeoutError:
                raise TimeoutError(f"nothing came in {timeout} s") from None


class Link:
    def __init__(self, shared: Shared, connection: _websocket.Connection) -> None:
        self._shared = shared
        self._connection = connection
        self._channels: dict[int, Channel] = {}
        self._last_number = 0
        self._problem: APIError | None = None  # the last one about the socket
        self._patience = CONNECT_TIMEOUT
        self._expires_at: float | None = None
        self._offered = ""  # a token that the server has yet to accept

    async def greet(self) -> None:
        """Returns once the server has said hello."""
        try:
            await asyncio.wait_for(self._hello(), CONNECT_TIMEOUT)
        except BaseException as error:
            self._connection.transport.abort()
            if isinstance(error, asyncio.TimeoutError):
                raise TransportError("the gateway did not say hello") from None
            raise

    async def _hello(self) -> None:
        while (frame := await self._read())["type"] != "hello":
            pass
        self._shared.session = _codec.decode(models.Session, frame.get("session"))
        self._shared.read_only = bool(frame.get("read_only"))
        self._patience = 2.5 * _codec.duration(frame.get("heartbeat") or 20).total_seconds()
        self._note_expiry(frame)

    def _note_expiry(self, frame: Frame) -> None:
        self._expires_at = _codec.moment(frame["expires_at"]).timestamp() if "expires_at" in frame else None

    async def run(self) -> BaseException:
        """Returns why the link ended."""
        jobs = self._receive(), self._send(), self._watch_silence(), self._renew()
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
            return next(error for task in done if (error := task.exception()))
        finally:
            self._connection.transport.abort()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _read(self) -> Frame:
        try:
            while (frame := _frames.decode(await self._connection.recv())) is None:
                pass
        except ConnectionClosed as closed:
            raise _websocket.explain(closed, self._problem) from closed
        if frame["type"] == "error" and not frame.get("channel"):
            with suppress(ProtocolError):
                self._problem = from_problem(_codec.decode(models.Problem, frame.get("problem")))
        return frame

    async def _receive(self) -> None:
        """Never waits for the user: credit bounds what it must hold."""
        while True:
            frame = await self._read()
            kind, number = frame["type"], frame.get("channel", 0)
            if kind == "session":
                self._shared.session = _codec.decode(models.Session, frame.get("session"))
            elif kind == "renewed" and self._offered:
                self._note_expiry(frame)
                self._shared.gateway.tokens.current = self._offered
            elif (channel := self._channels.get(number)) and not channel.ended:
                if kind == "exit" or (kind == "error" and frame.get("closed")):
                    del self._channels[number]
                channel.receive(frame)
            self._shared.notify()

    async def _watch_silence(self) -> None:
        while True:
            left = self._connection.heard_at + self._patience - time.monotonic()
            if left <= 0:
                raise refusal(408, "heartbeat_timeout", f"the gateway has been silent for {self._patience:g} s")
            await asyncio.sleep(left)

    async def _send(self) -> None:
        """When the socket is closing, it sends what is due and says goodbye."""
        with suppress(ConnectionClosed):  # the reader reports why
            while (frames := self._due()) or not self._shared.closing:
                for frame in frames:
                    await self._connection.send(_frames.encode(frame))
                if not frames:
                    await self._shared.changed()
            await self._connection.close()

    def _due(self) -> list[Frame]:
        shared, frames = self._shared, []
        for number, channel in list(self._channels.items()):
            if channel.ended:
                del self._channels[number]
                frames.append({"type": "detach", "channel": number})
        for channel in shared.channels:
            if not channel.wire.number and len(self._channels) < _frames.MAX_CHANNELS:
                self._last_number += 1
                self._channels[self._last_number] = channel
                frames.append(channel.opening(self._last_number, shared.session.generation, shared.read_only))
            frames += channel.due()
        return frames

    async def _renew(self) -> None:
        """Offers a new token whenever half of the current one's remaining life has passed, so a failure is retried."""
        tokens = self._shared.gateway.tokens
        while tokens.source and (expires_at := self._expires_at):
            left = expires_at - time.time()
            await asyncio.sleep(max(left / 2, 0.1) if left > 0 else 30)  # else this clock is ahead of the gateway's
            if self._expires_at == expires_at:
                with suppress(BerthError, ConnectionClosed):
                    self._offered = await tokens.fresh()
                    await self._connection.send(_frames.encode({"type": "token", "token": self._offered}))
