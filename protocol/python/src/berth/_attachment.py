"""A user's end of a channel."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator

from . import events, models
from ._channel import Channel, Signal, Unread
from ._frames import INPUT_WINDOW
from ._link import Shared
from .errors import ClosedError, refusal

_MAX_PENDING_SIGNALS = 16


def checked_size(cols: int, rows: int) -> models.Size:
    if cols not in range(2, 1001) or rows not in range(1, 501):
        raise refusal(400, "invalid_request", f"a terminal has 2 to 1000 cols and 1 to 500 rows, not {cols} by {rows}")
    return models.Size(cols=int(cols), rows=int(rows))


class AsyncAttachment:
    """One reader and writer of a process. Each byte goes each way once, across reconnects and pauses."""

    def __init__(self, shared: Shared, channel: Channel) -> None:
        self._shared = shared
        self._channel = channel
        self._writing = asyncio.Lock()

    async def __aenter__(self) -> AsyncAttachment:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.detach()

    async def __aiter__(self) -> AsyncIterator[events.Event]:
        """Yields events up to the exit."""
        while event := await self.receive():
            yield event

    @property
    def process(self) -> models.Process:
        """The process as of the latest attach, or of its exit."""
        assert self._channel.process is not None
        return self._channel.process

    async def receive(self, timeout: float | None = None) -> events.Event | None:
        """Returns the next event, or None after the exit, and lets the server send as much again.

        If the attachment ends in another way, the events already received come before that error.
        A TimeoutError loses nothing.
        """
        channel = self._channel
        await self._shared.until(lambda: channel.unread.events or channel.ended, timeout)
        if channel.unread.events:
            event = channel.unread.pop()
            self._shared.notify()
            return event
        if channel.ended and not channel.exited:
            raise channel.ended
        return None

    async def wait(self) -> models.Process:
        """Drops all further events, and returns the process once it has ended."""
        while await self.receive():
            pass
        return self.process

    async def write(self, data: str | bytes) -> None:
        """Sends input. It waits while 128 KiB are unacknowledged, so read the output of a large input meanwhile.

        Input that the process refuses fails a later write.
        """
        channel, rest = self._channel, memoryview(data.encode() if isinstance(data, str) else data)
        async with self._writing:
            while True:
                await self._shared.until(lambda: len(channel.input) < INPUT_WINDOW or channel.input_closed)
                self._check_control()
                if channel.input_error:
                    raise channel.input_error
                if channel.input_closed:
                    raise refusal(409, "input_closed", f"the input of process {channel.id} is closed")
                room = INPUT_WINDOW - len(channel.input)
                channel.input += rest[:room]
                self._shared.notify()
                if not (rest := rest[room:]):
                    return

    async def close_input(self) -> None:
        """Closes a command's stdin after the input written so far. That it has exited already is no error."""
        if not self._channel.exited:
            self._check_control()
            self._channel.input_closed = True
            self._shared.notify()

    async def resize(self, cols: int, rows: int) -> None:
        """Sets this viewer's size. Of several quick calls only the last is sure to be sent."""
        channel = self._channel
        self._check_control()
        if self.process.pty is None:
            raise refusal(400, "invalid_request", f"process {channel.id} is not a terminal")
        channel.size, channel.size_wanted, channel.wire.resize_due = checked_size(cols, rows), True, True
        self._shared.notify()

    async def signal(self, name: str) -> None:
        """Sends a signal such as INT ahead of any waiting input, and returns once it is delivered.

        It is never sent twice: the code interrupted means that it may or may not have arrived.
        """
        channel, signal = self._channel, Signal(name)
        self._check_control()
        if not isinstance(name, str) or not 0 < len(name) <= 16:
            raise refusal(400, "invalid_request", f"{name!r:.40} is not the name of a signal, such as INT")
        if len(channel.signals) >= _MAX_PENDING_SIGNALS:
            raise refusal(422, "limit_exceeded", f"{_MAX_PENDING_SIGNALS} signals to {channel.id} are still unanswered")
        channel.signals.append(signal)
        self._shared.notify()
        try:
            await self._shared.until(lambda: signal.answered or channel.ended)
        finally:
            if not signal.sent:
                channel.signals.remove(signal)
        if signal.error:
            raise signal.error
        if not signal.answered and not (signal.sent and channel.exited):  # the exit can overtake the answer
            self._check_control()

    async def detach(self) -> None:
        """Ends the attachment and drops its unread events. The process lives on."""
        self._channel.unread = Unread()
        self._channel.end(ClosedError(f"detached from process {self._channel.id}"))
        self._shared.notify()

    def _check_control(self) -> None:
        if self._channel.ended:
            raise self._channel.ended
        if self._shared.read_only:
            raise refusal(403, "forbidden", "a watch token cannot type, resize or signal")
