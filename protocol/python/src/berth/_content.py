"""The body of an upload, which is streamed and never held whole."""

import io
import os
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from typing import IO, cast

from ._pack import Tar
from ._threads import in_thread

Content = str | bytes | IO[bytes] | Iterable[bytes] | AsyncIterable[bytes]

_CHUNK = 256 << 10


async def _read(file: IO[bytes], size: int) -> bytes:
    return file.read(size) if isinstance(file, io.BytesIO) else await in_thread(lambda: file.read(size))


class Upload:
    """Content from where it stands to its end. Only text, bytes, a folder and a file that can seek are sent again."""

    def __init__(self, content: Content) -> None:
        if isinstance(content, io.TextIOBase):
            raise TypeError("open the file in binary mode")
        if isinstance(content, str):
            content = content.encode()
        if isinstance(content, bytes | bytearray | memoryview):
            content = io.BytesIO(content)
        self._content = content
        self._file = cast(IO[bytes], content) if hasattr(content, "read") else None
        self._start = 0
        self.repeatable = isinstance(content, Tar)
        self.size: int | None = None
        if self._file is not None and hasattr(self._file, "seekable") and self._file.seekable():
            self.repeatable, self._start = True, self._file.tell()
            # A size of zero may be untrue, as in /proc.
            self.size = max(self._file.seek(0, os.SEEK_END) - self._start, 0) or None

    async def chunks(self) -> AsyncIterator[bytes]:
        """Reads whatever may block in a thread."""
        if isinstance(self._content, AsyncIterable):
            async for piece in self._content:
                yield piece
        elif self._file is None:
            pieces = iter(self._content)
            while (found := await in_thread(lambda: next(pieces, None))) is not None:
                yield found
        else:
            if self.repeatable:
                self._file.seek(self._start)
            sent = 0
            while piece := await _read(self._file, min(_CHUNK, self.size - sent) if self.size else _CHUNK):
                sent += len(piece)
                yield piece
            if self.size and sent < self.size:
                raise OSError(f"the content ended after {sent} of its {self.size} bytes")
