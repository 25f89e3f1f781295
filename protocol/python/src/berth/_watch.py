"""Changes to files, read from the output of a watch."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress

from . import _codec, models
from ._attachment import AsyncAttachment
from ._processes import AsyncProcesses
from .errors import ConflictError, GoneError, NotFoundError, ProtocolError, refusal
from .events import Exit, Gap, Output

_MAX_LINE = 8 * 4096  # a path with every byte escaped
_MAX_COMPLAINT = 1024


class AsyncWatcher:
    """Reports changes to files, across pauses and reconnects. The op overflow stands for any that were missed."""

    def __init__(
        self, attachment: AsyncAttachment, restart: Callable[[], Awaitable[AsyncAttachment]], processes: AsyncProcesses
    ) -> None:
        self._attachment = attachment
        self._restart = restart
        self._ready = False
        self._lapsed = False  # the host has ended the process, since this client was away for too long
        self._closed = False
        self._processes = processes
        self._unread = b""
        self._torn = False  # a gap took the start of the next line
        self._complaint = b""

    async def __aenter__(self) -> AsyncWatcher:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def __aiter__(self) -> AsyncIterator[models.FileChange]:
        while True:
            yield await self.receive()

    async def receive(self, timeout: float | None = None) -> models.FileChange:
        """Returns the next change. A TimeoutError loses nothing."""
        while True:
            line, whole, rest = self._unread.partition(b"\n")
            if whole:
                torn, self._unread, self._torn = self._torn, rest, False
                try:
                    change = _codec.parse(models.FileChange, line)
                except ProtocolError:
                    if not torn:
                        raise
                    continue
                again, self._ready = self._ready and change.op == "ready", True
                return models.FileChange(op="overflow", path=change.path) if again else change
            if len(line) > _MAX_LINE:
                raise ProtocolError(f"the watch printed a line of over {_MAX_LINE} bytes")
            if self._lapsed and not self._closed:
                await self._start_again()
            try:
                event = await self._attachment.receive(timeout)
            except NotFoundError as error:
                if error.code != "process_not_found" or self._closed:
                    raise
                self._lapsed = True
                continue
            match event:
                case Exit(process) if process.signal == "HUP":
                    self._lapsed = True
                case None:
                    why = f"{self._attachment.process.status} {self._complaint.decode(errors='replace')}".strip()
                    raise refusal(409, "process_ended", f"the watch ended: {why!r}")
                case Output("stderr", _, data):
                    self._complaint = (self._complaint + data)[:_MAX_COMPLAINT]
                case Output("stdout", _, data):
                    self._unread += data
                case Gap("stdout"):
                    self._unread, self._torn = b"", True
                    return models.FileChange(op="overflow", path="")

    async def _start_again(self) -> None:
        self._attachment = await self._restart()
        self._unread, self._lapsed = b"", False
        if self._closed:
            await self._attachment.detach()

    async def close(self) -> None:
        """Kills the watch's process, which otherwise ends soon after the socket."""
        self._closed = True
        await self._attachment.detach()
        if self._attachment.process.status == "running":
            with suppress(ConflictError, GoneError, NotFoundError):
                await self._processes.kill(self._attachment.process.id)
