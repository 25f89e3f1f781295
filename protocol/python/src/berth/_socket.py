"""A session's socket, which outlives its connections."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from typing_extensions import Unpack

from . import _codec, _frames, _retry, _websocket, events, models, params
from ._attachment import AsyncAttachment, checked_size
from ._channel import Channel
from ._http import Gateway, route
from ._link import Link, Shared
from ._processes import AsyncProcesses, process_request
from ._watch import AsyncWatcher
from .errors import APIError, BerthError, ClosedError, ProtocolError, refusal

# How long a connection must last for the server's refusal of it to start the back-off afresh.
_STEADY_AFTER = 10.0
# How many attachments may wait for a channel, and for how many seconds.
_MAX_WAITING = 1024
_CHANNEL_PATIENCE = 120.0


class AsyncSocket:
    """Carries the terminals and commands of one session, and reconnects for as long as that can help."""

    def __init__(self, gateway: Gateway, session_id: str) -> None:
        self._shared = Shared(gateway)
        self._id = session_id
        self._connected = False
        self._reconnects = 0

    async def __aenter__(self) -> AsyncSocket:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    @property
    def session(self) -> models.Session:
        """The session as the server last reported it."""
        return self._shared.session

    @property
    def connected(self) -> bool:
        """False while the socket is reconnecting, and once it has ended."""
        return self._connected

    @property
    def reconnects(self) -> int:
        """How many connections were made after the first."""
        return self._reconnects

    @property
    def read_only(self) -> bool:
        """True for a watch token."""
        return self._shared.read_only

    async def start(
        self,
        command: str | Sequence[params.Path] | None = None,
        *,
        screen: bool = False,
        window: int = 256 << 10,
        **options: Unpack[params.ProcessOptions],
    ) -> AsyncAttachment:
        """Starts a process, once however often the connection is cut, and attaches to it.

        If the id exists, this only attaches. With pty and no command it is the user's shell.
        The screen and the window are as for attach.
        """
        request = process_request(command, options)
        # A frame that is too large or malformed would close the socket under every other attachment.
        _codec.duration(request.get("timeout", 0))
        size, limit = len(_frames.encode({"type": "start", "request": request})), _frames.MAX_CLIENT_FRAME - 1024
        if size > limit:
            raise refusal(413, "too_large", f"the request is {size} bytes of JSON; the limit on a socket is {limit}")
        return await self._open(_channel(request["id"], request, window, screen, None))

    async def attach(
        self,
        process_id: str,
        *,
        position: events.Position | None = None,
        screen: bool = False,
        size: tuple[int, int] | models.Size | None = None,
        passive: bool = False,
        window: int = 256 << 10,
    ) -> AsyncAttachment:
        """Attaches to a process, running or ended, and replays its output from the position or the start.

        With screen, a terminal emulator gets a repaint in place of a replay, and after each gap. The size is this
        viewer's columns and rows, and if passive waits until it types. The window bounds unread output, in bytes.
        """
        channel = _channel(process_id, None, window, screen, position)
        if isinstance(size, models.Size):
            size = size.cols, size.rows
        if size:
            channel.size, channel.size_wanted = checked_size(*size), not passive
        return await self._open(channel)

    async def watch(self, path: str, *, recursive: bool = False, ignore: Sequence[str] = ()) -> AsyncWatcher:
        """Returns once every later change to files under the path will be reported.

        The globs of ignore are as in a .gitignore in the path.
        """
        request: params.Watch = {"path": path, "recursive": recursive}
        if ignore:
            request["ignore"] = [ignore] if isinstance(ignore, str) else list(ignore)

        async def start() -> AsyncAttachment:
            return await self.start(watch=request, background=True, pipe={"writer": _codec.random_name("w")})

        watcher = AsyncWatcher(await start(), start, AsyncProcesses(self._shared.gateway, self._id))
        try:
            await watcher.receive()  # "ready"
        except BaseException:
            await watcher.close()
            raise
        return watcher

    async def close(self) -> None:
        """Ends the socket and its attachments. Their processes live on; unacknowledged input may be dropped."""
        self._shared.closing = True
        self._shared.notify()
        if self._connected:
            await asyncio.wait([self._task], timeout=_websocket.CLOSE_TIMEOUT)
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _open(self, channel: Channel) -> AsyncAttachment:
        shared = self._shared
        if shared.ended:
            raise shared.ended
        if len(shared.channels) >= _frames.MAX_CHANNELS + _MAX_WAITING:
            raise _crowded(f"{_MAX_WAITING} more wait")
        shared.channels.append(channel)
        shared.notify()
        patience = asyncio.get_running_loop().call_later(_CHANNEL_PATIENCE, self._end_if_waiting, channel)
        try:
            await shared.until(lambda: channel.process or channel.ended)
        except BaseException:
            channel.end(ClosedError("the start was cancelled"))
            shared.notify()
            raise
        finally:
            patience.cancel()
        if channel.ended and not channel.process:
            raise channel.ended
        return AsyncAttachment(shared, channel)

    def _end_if_waiting(self, channel: Channel) -> None:
        if channel in self._shared.channels[_frames.MAX_CHANNELS :]:
            channel.end(_crowded(f"none came free in {_CHANNEL_PATIENCE:g} s"))
            self._shared.notify()

    async def _begin(self) -> None:
        link = await _retry.retry(self._shared.gateway.tokens, _retry.ATTEMPTS, self._dial)
        self._task = asyncio.create_task(self._serve(link))
        self._task.add_done_callback(self._finish)

    async def _dial(self) -> Link:
        path = route("sessions", self._id, "socket")
        link = Link(self._shared, await _websocket.dial(self._shared.gateway, path, _frames.SUBPROTOCOL))
        await link.greet()
        self._connected = True
        return link

    async def _serve(self, link: Link) -> None:
        """Runs one link after another, and raises why there can be no more."""
        shared, tokens, failures = self._shared, self._shared.gateway.tokens, 0
        while True:
            began = time.monotonic()
            cause = await link.run()
            self._connected = False
            if shared.closing or not isinstance(cause, BerthError):
                raise cause
            if not tokens.drop_if_refused(cause) and not _retry.transient(cause):
                raise cause
            if not isinstance(cause, APIError) or time.monotonic() - began > _STEADY_AFTER:
                failures = 0
            for channel in shared.channels:
                channel.disconnected()
            shared.notify()
            while not self._connected:
                await _retry.back_off(failures, cause)
                failures += 1
                try:
                    link = await _retry.retry(tokens, 1, self._dial)
                except BerthError as error:
                    if not _retry.transient(error):
                        raise
                    cause = error
            self._reconnects += 1

    def _finish(self, task: asyncio.Task[None]) -> None:
        shared = self._shared
        cause = None if task.cancelled() else task.exception()
        if shared.closing or cause is None:
            cause = ClosedError("the socket is closed")
        shared.ended = cause if isinstance(cause, BerthError) else ProtocolError(f"the socket failed: {cause!r}")
        self._connected = False
        for channel in shared.channels:
            channel.end(shared.ended)
        shared.notify()


def _crowded(how: str) -> APIError:
    return refusal(422, "limit_exceeded", f"a socket carries {_frames.MAX_CHANNELS} attachments at once, and {how}")


def _channel(
    process_id: str, request: dict[str, Any] | None, window: int, screen: bool, position: events.Position | None
) -> Channel:
    if not 1 <= window <= _frames.MAX_CREDIT:
        raise refusal(400, "invalid_request", f"a window is 1 to {_frames.MAX_CREDIT} bytes, not {window}")
    return Channel(_codec.check_name(process_id), request, window, screen, position)


async def connect(gateway: Gateway, session_id: str) -> AsyncSocket:
    socket = AsyncSocket(gateway, session_id)
    await socket._begin()
    return socket
