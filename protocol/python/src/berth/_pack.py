"""Files of this machine as a tar, which is streamed."""

import os
import posixpath
import stat
import tarfile
from collections.abc import Iterator
from pathlib import Path

from ._ignore import Ignore
from .errors import refusal

MAX_ENTRIES = 200_000

_CHUNK = 256 << 10


class Tar:
    """Entries of one folder. Each iteration reads their contents afresh."""

    def __init__(self, top: Path) -> None:
        self._top = top
        self.entries: list[tarfile.TarInfo] = []
        self.size = 0

    def add(self, name: str, info: os.stat_result) -> None:
        """Takes a file, a folder or a link, which is not followed. Devices, sockets and pipes are passed over."""
        entry = tarfile.TarInfo(name)
        entry.mode, entry.mtime = info.st_mode & 0o777, int(info.st_mtime)
        if stat.S_ISREG(info.st_mode):
            entry.size = info.st_size
        elif stat.S_ISDIR(info.st_mode):
            entry.type = tarfile.DIRTYPE
        elif stat.S_ISLNK(info.st_mode):
            entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(self._top / name).replace(os.sep, "/")
        else:
            return
        self.entries.append(entry)
        self.size += entry.size

    def __iter__(self) -> Iterator[bytes]:
        pending = bytearray()
        for entry in self.entries:
            pending += entry.tobuf(tarfile.PAX_FORMAT, "utf-8")
            for piece in self._content(entry):
                pending += piece
                if len(pending) >= _CHUNK:
                    yield bytes(pending)
                    pending.clear()
        yield bytes(pending) + bytes(2 * tarfile.BLOCKSIZE)

    def _content(self, entry: tarfile.TarInfo) -> Iterator[bytes]:
        if left := entry.size:
            with (self._top / entry.name).open("rb") as file:
                while left:
                    piece = file.read(min(left, _CHUNK))
                    if not piece:
                        raise OSError(f"{entry.name!r} shrank while it was being read")
                    left -= len(piece)
                    yield piece
        yield bytes(-entry.size % tarfile.BLOCKSIZE)


def _walk(top: Path, folder: str, ignore: Ignore) -> Iterator[tuple[str, os.stat_result]]:
    ignore = ignore.inside(folder)
    for base in sorted(os.listdir(top / folder)):
        name = posixpath.join(folder, base)
        info = (top / name).lstat()
        is_folder = stat.S_ISDIR(info.st_mode)
        if not ignore.matches(name, is_folder):
            yield name, info
            if is_folder:
                yield from _walk(top, name, ignore)


def pack_folder(top: Path, exclude: list[str], gitignore: bool) -> Tar:
    """Lists what is not ignored in a folder, and refuses too much before anything is sent."""
    tar = Tar(top)
    for name, info in _walk(top, "", Ignore.of(top, exclude, gitignore)):
        tar.add(name, info)
        if len(tar.entries) > MAX_ENTRIES:
            raise refusal(422, "limit_exceeded", f"a folder may have {MAX_ENTRIES} entries; exclude some of {top}")
    return tar
