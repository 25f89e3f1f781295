"""Changes to files, read from the output of a watch."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import suppress

from . import _codec, models
from ._attachment import AsyncAttachment
from ._processes import AsyncProcesses
from .errors import ConflictError, GoneError, NotFoundError, ProtocolError, refusal
from .events import Gap, Output

_MAX_LINE = 8 * 4096  # a path with every byte escaped
_MAX_COMPLAINT = 1024


class AsyncWatcher:
    """Reports changes to files, across pauses and reconnects. The op overflow stands for any that were missed."""

    def __init__(self, attachment: AsyncAttachment, processes: AsyncProcesses) -> None:
        self._attachment = attachment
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
                    return _codec.parse(models.FileChange, line)
                except ProtocolError:
                    if not torn:
                        raise
                continue
            if len(line) > _MAX_LINE:
                raise ProtocolError(f"the watch printed a line of over {_MAX_LINE} bytes")
            match await self._attachment.receive(timeout):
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

    async def close(self) -> None:
        """Kills the watch's process, which would otherwise outlive the socket."""
        await self._attachment.detach()
        if self._attachment.process.status == "running":
            with suppress(ConflictError, GoneError, NotFoundError):
                await self._processes.kill(self._attachment.process.id)
