"""A folder as the context of a build. The server applies .dockerignore too: this only spares the upload."""

import os
import posixpath
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ._ignore import read_rules
from ._pack import MAX_ENTRIES, Tar
from .errors import refusal

_MAX_BYTES = 2 << 30
_MAX_IGNORE_BYTES = 64 << 10

# As in Docker, "**" stands for whole folders, unless it ends a pattern or starts one with no other wildcard.
_INNER_STARS = re.compile(r"(?!^\*\*[^*?[\\]*$)\*\*(?=[^/])")
_TOKEN = re.compile(r"\*\*/?|\\.|\[[^\]]*\]|.", re.DOTALL)
_WILDCARDS = {"*": "[^/]*", "?": "[^/]", "**/": "(.*/)?", "**": ".*"}


@dataclass
class _Pattern:
    text: str
    is_exception: bool
    matcher: re.Pattern[str]

    def may_match_in(self, folder: str) -> bool:
        literal = re.split(r"[*?[\\]", self.text)[0]
        deep_enough = "**" in self.text or self.text.count("/") > folder.count("/")
        return literal.startswith(folder + "/") or (deep_enough and (folder + "/").startswith(literal))


def _translate(token: str) -> str:
    if token[0] == "[" and len(token) > 1:
        return token
    return _WILDCARDS.get(token) or re.escape(token[-1])


def _patterns(ignore: str) -> Iterator[_Pattern]:
    for line in re.split(r"[\r\n]", ignore.removeprefix("\ufeff")):
        text = line.strip().removeprefix("!").strip()
        if text and not line.startswith("#"):
            text = posixpath.normpath(text).lstrip("/")
            tokens = _TOKEN.findall(_INNER_STARS.sub("**/", text))
            try:
                matcher = re.compile("".join(map(_translate, tokens)) + "(/.*)?", re.DOTALL)
            except re.error:
                raise refusal(400, "invalid_request", f".dockerignore cannot be used: {text!r} is malformed") from None
            yield _Pattern(text, line.strip().startswith("!"), matcher)


def _read_ignore(folder: Path, builds_its_dockerfile: bool) -> str:
    path = folder / "Dockerfile.dockerignore"
    if not (builds_its_dockerfile and path.exists()):
        path = folder / ".dockerignore"
    try:
        return read_rules(path, _MAX_IGNORE_BYTES) or "\n"  # even an empty one wins
    except FileNotFoundError:
        return ""


class Folder:
    """What is not ignored in a folder. Making one lists that, and refuses too much. Links are not followed."""

    def __init__(self, path: str | os.PathLike[str], ignore: str | None, builds_its_dockerfile: bool) -> None:
        self._path = Path(path)
        self.ignore = ignore or _read_ignore(self._path, builds_its_dockerfile)
        if "\0" in self.ignore:
            raise refusal(400, "invalid_request", ".dockerignore has a NUL byte; save it as UTF-8")
        self._patterns = list(_patterns(self.ignore))
        self.tar = Tar(self._path)
        self._list("")

    def _is_ignored(self, name: str) -> bool:
        last = next((p for p in reversed(self._patterns) if p.matcher.fullmatch(name)), None)
        return last is not None and not last.is_exception and name != "Dockerfile"

    def _list(self, folder: str) -> None:
        for base in sorted(os.listdir(self._path / folder)):
            name = posixpath.join(folder, base)
            info = (self._path / name).lstat()
            ignored = self._is_ignored(name)
            if not ignored:
                self._add(name, info)
            if stat.S_ISDIR(info.st_mode) and (
                not ignored or any(p.is_exception and p.may_match_in(name) for p in self._patterns)
            ):
                self._list(name)

    def _add(self, name: str, info: os.stat_result) -> None:
        self.tar.add(name, info)
        if self.tar.size > _MAX_BYTES or len(self.tar.entries) > MAX_ENTRIES:
            limit = f"a context may have {_MAX_BYTES >> 30} GiB in {MAX_ENTRIES} files and folders"
            advice = "list what the build does not need in .dockerignore"
            raise refusal(413, "too_large", f"{limit}, and with {name!r} it has more; {advice}")
