"""A session's files."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Any

from . import _codec, models
from ._content import Content, Upload
from ._http import Gateway, Request, route
from .errors import refusal


def _octal(mode: int | None) -> str | None:
    return None if mode is None else f"{mode:03o}"


def _range(offset: int, length: int | None) -> dict[str, str]:
    if length is not None and (length < 1 or offset < 0):
        raise refusal(400, "invalid_request", "a length is at least 1, and needs an offset from the start")
    if offset < 0:
        return {"Range": f"bytes={offset}"}
    return {"Range": f"bytes={offset}-{offset + length - 1 if length else ''}"} if offset or length else {}


class AsyncFiles:
    """The files of a session. A relative path starts at /workspace."""

    def __init__(self, gateway: Gateway, session_id: str, user: str | None = None) -> None:
        self._gateway = gateway
        self._id = session_id
        self._user = user

    def _request(self, method: str, below: str, path: str, query: dict[str, Any] | None = None, **rest: Any) -> Request:
        address = route("sessions", self._id, "files") + below
        return Request(method, address, {"path": path, "user": self._user, **(query or {})}, **rest)

    def as_user(self, user: str) -> AsyncFiles:
        """Returns the same files with the permissions of another user of the guest."""
        return AsyncFiles(self._gateway, self._id, user)

    def stream(self, path: str, *, offset: int = 0, length: int | None = None) -> AsyncIterator[bytes]:
        """Yields a file in pieces. A negative offset reads that many last bytes."""
        return self._gateway.stream(self._request("GET", "", path, headers=_range(offset, length)))

    async def read(self, path: str, *, offset: int = 0, length: int | None = None) -> bytes:
        """Returns up to 64 MiB of a file. For more, use stream or download."""
        request = self._request("GET", "", path, headers=_range(offset, length))
        return await self._gateway.exchange(request, self._gateway.read)

    async def read_text(self, path: str, encoding: str = "utf-8-sig") -> str:
        return (await self.read(path)).decode(encoding)

    async def write(self, path: str, content: Content, *, mode: int | None = None) -> models.FileInfo:
        """Replaces a file, whole or not at all, and makes its folders.

        The content is text, bytes, a binary file or an iterable of bytes. It is retried only if it can be read again.
        """
        request = self._request("PUT", "", path, {"mode": _octal(mode)}, upload=Upload(content))
        return await self._gateway.fetch(models.FileInfo, request)

    async def upload(self, local: str | os.PathLike[str], path: str, *, mode: int | None = None) -> models.FileInfo:
        """Streams a file of this machine into the session."""
        with await asyncio.to_thread(lambda: open(local, "rb")) as file:
            return await self.write(path, file, mode=mode)

    async def download(self, path: str, local: str | os.PathLike[str]) -> None:
        """Streams a file to this machine. The local file is replaced only once all has come."""
        partial = os.path.join(os.path.dirname(local), _codec.random_name(".berth-"))
        try:
            with await asyncio.to_thread(lambda: open(partial, "xb")) as file:
                async with aclosing(self._gateway.stream(self._request("GET", "", path))) as chunks:
                    async for chunk in chunks:
                        await asyncio.to_thread(file.write, chunk)
            os.replace(partial, local)
        finally:
            with suppress(FileNotFoundError):
                os.remove(partial)

    async def stat(self, path: str) -> models.FileInfo:
        """Describes a path, without following a final symbolic link."""
        return await self._gateway.fetch(models.FileInfo, self._request("GET", "/stat", path))

    async def list(self, path: str = ".") -> AsyncIterator[models.FileInfo]:
        """Yields what is in a folder, in order of name."""
        async for page in self._gateway.pages(models.FileList, self._request("GET", "/list", path)):
            for file in page.files:
                yield file

    async def mkdir(self, path: str, *, mode: int | None = None) -> models.FileInfo:
        """Makes a folder and its parents. One that exists is no error."""
        return await self._gateway.fetch(models.FileInfo, self._request("POST", "/mkdir", path, {"mode": _octal(mode)}))

    async def move(self, path: str, to: str) -> models.FileInfo:
        """Renames a file or a folder, replacing a file. It is never retried."""
        return await self._gateway.fetch(models.FileInfo, self._request("POST", "/move", path, {"to": to}, once=True))

    async def remove(self, path: str, *, recursive: bool = False) -> None:
        """Removes a file, a link or an empty folder, or if recursive any folder. It is never retried."""
        await self._gateway.send(self._request("DELETE", "", path, {"recursive": recursive}, once=True))

    def read_archive(self, path: str) -> AsyncIterator[bytes]:
        """Yields a tar of what is in a folder. The guest chooses its entries: unpack it with tarfile's data filter."""
        return self._gateway.stream(self._request("GET", "/archive", path))

    async def write_archive(self, path: str, tar: Content) -> None:
        """Unpacks a tar, gzipped or not, into a folder, which it makes if need be."""
        headers = {"Content-Type": "application/x-tar"}
        await self._gateway.send(self._request("PUT", "/archive", path, headers=headers, upload=Upload(tar)))
