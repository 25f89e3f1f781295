"""A guest's tar, added to a folder of this machine. The guest is hostile, and so is each entry."""

import asyncio
import io
import os
import shutil
import socket
import stat
import tarfile
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PureWindowsPath
from typing import IO, cast

from typing_extensions import Self

from . import _codec, models
from ._pack import MAX_ENTRIES
from ._threads import in_thread
from .errors import APIError, refusal

_MAX_DEPTH = 128
_MAX_NAME_BYTES = 32 << 20  # of all new folders together
_MAX_HEADER_BYTES = 64 << 10  # of one entry
_MAX_REPORT_BYTES = 4 << 20
_CHUNK = 256 << 10
_JUNCTION = 0xA0000003  # the other kind of link to a folder, on Windows


def _invalid(detail: str) -> APIError:
    return refusal(422, "invalid_archive", detail)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a name at which to make something, which then takes the path's place. A failure leaves what was there."""
    temporary = path.parent / _codec.random_name(".berth-")
    try:
        yield temporary
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


class _Source:
    """Bounds the headers that tarfile holds in memory, and fails where it would take a cut for the end."""

    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream = stream
        self.allowed = _MAX_HEADER_BYTES

    def read(self, size: int) -> bytes:
        if self.allowed <= 0:
            raise _invalid(f"an entry of the archive has over {_MAX_HEADER_BYTES} bytes of headers")
        if not (data := self._stream.read1(size)):
            raise _invalid("the archive is cut short")
        self.allowed -= len(data)
        return data


class _Entry(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Self:
        """Fails at a damaged header, which tarfile would take for the end."""
        try:
            return super().fromtarfile(tar)
        except (tarfile.InvalidHeaderError, ValueError, IndexError) as error:  # type: ignore[attr-defined,unused-ignore]
            raise _invalid(f"the archive has a damaged header: {error}") from None


def _parts(name: str) -> list[str]:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts or "\0" in name:
        raise _invalid(f"the archive's entry {name!r:.200} leads outside the folder")
    if os.name == "nt" and any(map(_is_special_on_windows, parts)):
        raise _invalid(f"the archive's entry {name!r:.200} cannot be a name on Windows")
    if len(parts) > _MAX_DEPTH:
        raise refusal(422, "limit_exceeded", f"a name in an archive may have {_MAX_DEPTH} parts; {name!r:.80} has more")
    return parts


def _is_special_on_windows(part: str) -> bool:
    return "\\" in part or ":" in part or part.endswith((".", " ")) or PureWindowsPath(part).is_reserved()


class _Unpacker:
    """Never goes through a link, be it the archive's or one that was there. Each file appears whole or not at all."""

    def __init__(self, top: Path) -> None:
        self._top = top
        self._made: dict[Path, int] = {}  # new folders, which get their modes last
        self._name_bytes = 0

    def unpack(self, stream: io.BufferedIOBase) -> models.SkippedFiles:
        try:
            return self._entries(_Source(stream))
        except (tarfile.TarError, RecursionError) as error:
            raise _invalid(f"the archive is not a whole tar: {error}") from error
        finally:
            for folder, mode in reversed(self._made.items()):  # children first, while they can be reached
                folder.chmod(mode)

    def _entries(self, source: _Source) -> models.SkippedFiles:
        skipped = models.SkippedFiles()
        with tarfile.open(fileobj=cast(IO[bytes], source), mode="r|", tarinfo=_Entry, encoding="utf-8") as tar:
            self._top.mkdir(parents=True, exist_ok=True)
            for count, entry in enumerate(iter(tar.next, None)):
                if count > MAX_ENTRIES:
                    raise refusal(422, "limit_exceeded", f"an archive may have {MAX_ENTRIES} entries")
                source.allowed = max(entry.size, 0) * entry.isreg() + _MAX_HEADER_BYTES
                if entry.isreg() and entry.pax_headers.get("comment") == "berth:skipped":
                    skipped = _codec.parse(models.SkippedFiles, _content(tar, entry).read(_MAX_REPORT_BYTES))
                else:
                    self._write(tar, entry)
                source.allowed = _MAX_HEADER_BYTES
                tar.members.clear()  # type: ignore[attr-defined,unused-ignore]  # it would keep every entry,
                tar.pax_headers = {}  # and every global header
        return skipped

    def _write(self, tar: tarfile.TarFile, entry: tarfile.TarInfo) -> None:
        parts = _parts(entry.name)
        if entry.isdir():
            if (folder := self._folder(parts)) in self._made:
                self._made[folder] = entry.mode & 0o777
            return
        # A sparse file could fill the disk from a few bytes.
        if not (entry.isreg() or entry.issym()) or entry.issparse() or entry.size < 0 or "\0" in entry.linkname:
            raise _invalid(f"the archive's entry {entry.name!r:.200} is not a plain file, a folder or a symbolic link")
        path = self._folder(parts[:-1]).joinpath(*parts[-1:])
        if not parts or (path.is_dir() and not path.is_symlink()):
            raise refusal(409, "not_a_file", f"the archive's entry {entry.name!r:.200} would replace a folder")
        with replacing(path) as temporary:
            if entry.issym():
                temporary.symlink_to(entry.linkname)
                return
            with open(temporary, "xb", opener=_private) as file:
                shutil.copyfileobj(_content(tar, entry), file, _CHUNK)
            temporary.chmod(entry.mode & 0o777)
            with suppress(OverflowError, ValueError):
                os.utime(temporary, (entry.mtime, entry.mtime))

    def _folder(self, parts: list[str]) -> Path:
        """Makes a folder and its parents, unless they exist."""
        path = self._top
        for part in parts:
            path /= part
            try:
                info = path.lstat()
            except FileNotFoundError:
                self._make(path)
                continue
            if stat.S_ISLNK(info.st_mode) or getattr(info, "st_reparse_tag", 0) == _JUNCTION:
                raise _invalid(f"the archive goes through the symbolic link {str(path)!r:.200}")
            if not stat.S_ISDIR(info.st_mode):
                raise refusal(409, "not_a_folder", f"the archive needs a folder at {str(path)!r:.200}, which is a file")
        return path

    def _make(self, folder: Path) -> None:
        self._name_bytes += len(str(folder))
        if len(self._made) >= MAX_ENTRIES or self._name_bytes > _MAX_NAME_BYTES:
            limit = f"{MAX_ENTRIES} folders, with {_MAX_NAME_BYTES >> 20} MiB of names"
            raise refusal(422, "limit_exceeded", f"an archive may make {limit}")
        folder.mkdir(0o700)
        self._made[folder] = 0o755


def _content(tar: tarfile.TarFile, entry: tarfile.TarInfo) -> IO[bytes]:
    return cast(IO[bytes], tar.extractfile(entry))


async def unpack(chunks: AsyncIterator[bytes], top: Path) -> models.SkippedFiles:
    """Unpacks a tar as it comes, and returns what it says that it lacks. Nothing is written once this has ended."""
    sending, receiving = socket.socketpair()  # a pipe that every event loop can wait on
    sending.setblocking(False)

    def receive() -> models.SkippedFiles:
        with receiving, receiving.makefile("rb") as stream:
            return _Unpacker(top).unpack(stream)

    unpacking = asyncio.create_task(in_thread(receive))
    try:
        with sending:
            async for chunk in chunks:
                try:
                    await asyncio.get_running_loop().sock_sendall(sending, chunk)
                except OSError:
                    break  # the thread has ended, and says how
    finally:
        await asyncio.wait([unpacking])
        unpacking.exception()  # a failure of the transfer is the cause of this one, and wins
    return unpacking.result()
