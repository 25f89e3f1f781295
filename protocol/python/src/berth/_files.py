"""A session's files."""

from __future__ import annotations

import os
import re
import shutil
import stat
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import httpx

from . import _codec, models
from ._content import Content, Upload
from ._http import Gateway, Request, route
from ._pack import pack_folder
from ._threads import in_thread
from ._unpack import replacing, unpack
from .errors import IncompleteError, ProtocolError, refusal

FilePath = str | os.PathLike[str] | models.FileInfo
Globs = str | Sequence[str]
Mode = int | str  # 0o755, or "755" as in a FileInfo


class Versioned(NamedTuple):
    """A file's content, and the version to give as if_version."""

    content: bytes
    version: str


def _path(path: FilePath) -> str:
    if isinstance(path, models.FileInfo):
        return path.path
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{path!r:.80} is not a path")
    return str(_codec.encode(path))


def _globs(globs: Globs) -> list[str]:
    return [globs] if isinstance(globs, str) else list(globs)


def _octal(mode: Mode | None) -> str | None:
    if mode is None or isinstance(mode, str):
        return mode
    if 0o777 < mode <= 777:  # as bits these are sticky, and lock the owner out
        raise refusal(400, "invalid_request", f"the mode {mode} is in decimal; write 0o{mode}")
    return f"{stat.S_IMODE(mode):03o}"  # an st_mode has the file's type too


def _conditions(version: str | None, absent: bool = False) -> dict[str, str]:
    headers = {"If-None-Match": "*"} if absent else {}
    if version is not None:
        if not re.fullmatch(r"[0-9a-f]{64}", version):
            raise refusal(400, "invalid_request", f"{version!r:.80} is not a file's version")
        headers["If-Match"] = f'"{version}"'
    return headers


def _range(offset: int, length: int | None) -> dict[str, str]:
    if length is not None and (length < 1 or offset < 0):
        raise refusal(400, "invalid_request", "a length is at least 1, and needs an offset from the start")
    if offset < 0:
        return {"Range": f"bytes={offset}"}
    return {"Range": f"bytes={offset}-{offset + length - 1 if length else ''}"} if offset or length else {}


class AsyncFiles:
    """The files of a session. A relative path starts at /workspace, and ~ is the user's home."""

    def __init__(self, gateway: Gateway, session_id: str, user: str | None = None) -> None:
        self._gateway = gateway
        self._id = session_id
        self._user = user

    def _request(
        self, method: str, below: str, path: FilePath, query: dict[str, Any] | None = None, **rest: Any
    ) -> Request:
        address = route("sessions", self._id, "files") + below
        return Request(method, address, {"path": _path(path), "user": self._user, **(query or {})}, **rest)

    def as_user(self, user: str) -> AsyncFiles:
        """Returns the same files with the permissions of another user of the guest."""
        return AsyncFiles(self._gateway, self._id, user)

    def stream(self, path: FilePath, *, offset: int = 0, length: int | None = None) -> AsyncIterator[bytes]:
        """Yields a file in pieces. A negative offset reads that many last bytes."""
        return self._gateway.stream(self._request("GET", "", path, headers=_range(offset, length)))

    async def read(self, path: FilePath, *, offset: int = 0, length: int | None = None) -> bytes:
        """Returns up to 64 MiB of a file. For more, use stream or download."""
        request = self._request("GET", "", path, headers=_range(offset, length))
        return await self._gateway.exchange(request, self._gateway.read)

    async def read_text(self, path: FilePath, encoding: str = "utf-8-sig") -> str:
        return (await self.read(path)).decode(encoding)

    async def read_versioned(self, path: FilePath) -> Versioned:
        """Returns up to 64 MiB, and the version with which a write or an edit can make sure that it is unchanged."""

        async def receive(response: httpx.Response) -> Versioned:
            content = await self._gateway.read(response)
            if not (version := re.search(r"[0-9a-f]{64}", response.headers.get("ETag", ""))):
                raise ProtocolError("the answer has no version; a proxy may have dropped its ETag")
            return Versioned(content, version[0])

        return await self._gateway.exchange(self._request("GET", "", path, {"version": True}), receive)

    async def write(
        self,
        path: FilePath,
        content: Content,
        *,
        mode: Mode | None = None,
        if_version: str | None = None,
        if_absent: bool = False,
    ) -> models.FileInfo:
        """Replaces a file, whole or not at all, and makes its folders.

        The content is text, bytes, a binary file or an iterable of bytes. It is retried only if it can be read again.
        Unless the file has if_version, or with if_absent does not exist, the code is file_changed. That is not retried.
        """
        headers = _conditions(if_version, if_absent)
        query = {"mode": _octal(mode)}
        request = self._request("PUT", "", path, query, headers=headers, upload=Upload(content), once=bool(headers))
        return await self._gateway.fetch(models.FileInfo, request)

    async def edit(self, path: FilePath, old: str, new: str, *, if_version: str | None = None) -> models.FileInfo:
        """Replaces exact text. Unless that occurs once, the code is no_match or many_matches. It is never retried."""
        body = {"old": old, "new": new}
        request = self._request("POST", "/edit", path, headers=_conditions(if_version), body=body, once=True)
        return await self._gateway.fetch(models.FileInfo, request)

    async def upload(
        self, local: str | os.PathLike[str], path: FilePath, *, mode: Mode | None = None
    ) -> models.FileInfo:
        """Streams a file of this machine into the session."""
        with await in_thread(lambda: open(local, "rb")) as file:
            return await self.write(path, file, mode=mode)

    async def download(self, path: FilePath, local: str | os.PathLike[str]) -> None:
        """Streams a file to this machine. The local file is replaced only once all has come, and keeps its mode."""
        with replacing(Path(local)) as temporary, temporary.open("xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(local, temporary)
            async with aclosing(self._gateway.stream(self._request("GET", "", path))) as chunks:
                async for chunk in chunks:
                    await in_thread(partial(file.write, chunk))

    async def upload_folder(
        self, local: str | os.PathLike[str], path: FilePath, *, exclude: Globs = (), gitignore: bool = False
    ) -> None:
        """Adds what is in a folder of this machine to one of the session, which it makes if need be.

        Links are sent as links. With gitignore, it leaves out .git and what .gitignore files name.
        """
        await self.write_archive(path, await in_thread(lambda: pack_folder(Path(local), _globs(exclude), gitignore)))

    async def download_folder(
        self, path: FilePath, local: str | os.PathLike[str], *, exclude: Globs = (), gitignore: bool = False
    ) -> None:
        """Adds what is in a folder of the session to one of this machine, which it makes if need be.

        Each file is replaced whole or not at all, and nothing is written outside the folder or through a link.
        If some files cannot be read, the rest arrives, and then an IncompleteError names them.
        """
        request = self._request("GET", "/archive", path, {"exclude": _globs(exclude), "gitignore": gitignore})
        async with aclosing(self._gateway.stream(request)) as chunks:
            report = await unpack(chunks, Path(local))
        if report.skipped or report.skipped_count:
            raise IncompleteError(report.skipped, report.skipped_count or 0)

    async def stat(self, path: FilePath, *, version: bool = False) -> models.FileInfo:
        """Describes a path, without following a final symbolic link. For its version, the guest reads all of it."""
        return await self._gateway.fetch(models.FileInfo, self._request("GET", "/stat", path, {"version": version}))

    def list(
        self, path: FilePath = ".", *, recursive: bool = False, depth: int | None = None
    ) -> AsyncIterator[models.FileInfo]:
        """Yields what is in a folder, in order of name: if recursive all below it, or down to a depth.

        If some folders cannot be read, an IncompleteError names them after the rest.
        """
        query = {"recursive": recursive or depth is not None, "depth": depth}
        return self._entries(self._request("GET", "/list", path, query))

    def find(
        self, glob: Globs, path: FilePath = ".", *, exclude: Globs = (), gitignore: bool = True
    ) -> AsyncIterator[models.FileInfo]:
        """Yields what matches a glob, such as "*.{py,md}" or "src/**/test_*", below a folder. It ends as list does."""
        query = {"glob": _globs(glob), "exclude": _globs(exclude), "gitignore": str(gitignore).lower()}
        return self._entries(self._request("GET", "/find", path, query))

    async def _entries(self, request: Request) -> AsyncIterator[models.FileInfo]:
        skipped: list[models.SkippedFile] = []
        count = 0
        async for page in self._gateway.pages(models.FileList, request):
            for file in page.files:
                yield file
            skipped += page.skipped[: 100 - len(skipped)]
            count += page.skipped_count or 0
        if skipped or count:
            raise IncompleteError(skipped, count)

    async def search(
        self,
        pattern: str,
        path: FilePath = ".",
        *,
        regex: bool = False,
        ignore_case: bool = False,
        glob: Globs = (),
        exclude: Globs = (),
        gitignore: bool = True,
        context: int | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> models.SearchResult:
        """Returns the lines that hold some text, or match an RE2 expression, in a file or below a folder.

        A result that is truncated goes on from its next_cursor. What could not be read is in its skipped.
        """
        query = {
            "pattern": pattern,
            "regex": regex,
            "ignore_case": ignore_case,
            "glob": _globs(glob),
            "exclude": _globs(exclude),
            "gitignore": str(gitignore).lower(),
            "context": context,
            "limit": limit,
            "cursor": cursor,
        }
        return await self._gateway.fetch(models.SearchResult, self._request("GET", "/search", path, query))

    async def mkdir(self, path: FilePath, *, mode: Mode | None = None) -> models.FileInfo:
        """Makes a folder and its parents. One that exists is no error."""
        return await self._gateway.fetch(models.FileInfo, self._request("POST", "/mkdir", path, {"mode": _octal(mode)}))

    async def move(self, path: FilePath, to: FilePath) -> models.FileInfo:
        """Renames a file or a folder, replacing a file. It is never retried."""
        return await self._gateway.fetch(
            models.FileInfo, self._request("POST", "/move", path, {"to": _path(to)}, once=True)
        )

    async def remove(self, path: FilePath, *, recursive: bool = False) -> None:
        """Removes a file, a link or an empty folder, or if recursive any folder. It is never retried."""
        await self._gateway.send(self._request("DELETE", "", path, {"recursive": recursive}, once=True))

    def read_archive(self, path: FilePath) -> AsyncIterator[bytes]:
        """Yields a tar of what is in a folder. The guest chooses its entries: download_folder unpacks it safely."""
        return self._gateway.stream(self._request("GET", "/archive", path))

    async def write_archive(self, path: FilePath, tar: Content) -> None:
        """Unpacks a tar, gzipped or not, into a folder, which it makes if need be."""
        headers = {"Content-Type": "application/x-tar"}
        await self._gateway.send(self._request("PUT", "/archive", path, headers=headers, upload=Upload(tar)))
