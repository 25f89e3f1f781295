"""What an upload of a folder leaves out: globs, and what .gitignore files list."""

from __future__ import annotations

import codecs
import dataclasses
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from .errors import refusal

_MAX_GITIGNORE_BYTES = 1 << 20
_MAX_ALTERNATIVES = 1024

# Escapes and character classes come first, so that a brace in one stays text.
_GLOB_TOKEN = re.compile(r"\\.|\[[^\]]+\]|.", re.DOTALL)


def read_rules(path: Path, limit: int) -> str:
    """Returns the text of a file of patterns, in UTF-8 or, with a byte-order mark, UTF-16."""
    with path.open("rb") as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        raise refusal(422, "limit_exceeded", f"{path} may have at most {limit >> 10} KiB")
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")


def _alternatives(glob: str) -> list[str]:
    """Spells out each {a,b}, which .gitignore's patterns lack."""
    opened: list[tuple[list[str], list[str]]] = []  # for each open brace, what led up to it and its choices so far
    current = [""]
    for token in _GLOB_TOKEN.findall(glob):
        if token == "{":
            opened.append((current, []))
            current = [""]
        elif token == "," and opened:
            opened[-1][1].extend(current)
            current = [""]
        elif token == "}" and opened:
            starts, choices = opened.pop()
            choices += current
            if len(starts) * len(choices) > _MAX_ALTERNATIVES:
                raise refusal(422, "limit_exceeded", f"a glob may stand for {_MAX_ALTERNATIVES} alternatives")
            current = [start + choice for start in starts for choice in choices]
        else:
            current = [start + token for start in current]
    if opened:
        raise ValueError("a brace is not closed")
    return current


class _Rule:
    """One line of a .gitignore. It matches an entry itself, never by a folder above it: the walk sees to those."""

    def __init__(self, line: str, folder: str) -> None:
        self._prefix = folder + "/" if folder else ""
        self._folders_only = line.rstrip(" ").endswith("/")
        self._pattern = GitIgnoreSpecPattern(line.rstrip(" ").removesuffix("/") if self._folders_only else line)
        self.ignores = self._pattern.include

    def matches(self, name: str, is_folder: bool) -> bool:
        if self._folders_only and not is_folder:
            return False
        found = self._pattern.match_file(name.removeprefix(self._prefix))
        return found is not None and found.match.lastgroup is None  # the only group marks a folder above


def _excluded(globs: list[str]) -> Iterator[_Rule]:
    for glob in globs:
        try:
            if glob.startswith("!"):
                raise ValueError("it cannot start with !")
            for line in _alternatives(re.sub(r"^\./", "/", glob)):
                rule = _Rule(re.sub(r"^[#!]", r"\\\g<0>", line), "")
                if rule.ignores is None:
                    raise ValueError("it can match nothing")
                yield rule
        except ValueError as error:
            raise refusal(400, "invalid_request", f"{glob!r:.200} is not a glob: {error}") from None


def _listed(file: Path, folder: str) -> Iterator[_Rule]:
    """As git does, it follows no link and passes over a malformed line."""
    if file.is_file() and not file.is_symlink():
        for line in re.split(r"\r?\n", read_rules(file, _MAX_GITIGNORE_BYTES)):
            with suppress(ValueError):
                yield _Rule(line, folder)


@dataclasses.dataclass(frozen=True)
class Ignore:
    """The rules in force in one folder of a walk. Names start at the top of the walk."""

    excluded: tuple[_Rule, ...]
    root: Path | None = None  # of the repository; None if .gitignore does not count
    top: str = ""  # of the walk, from the root
    listed: tuple[_Rule, ...] = ()

    @classmethod
    def of(cls, top: Path, exclude: list[str], gitignore: bool) -> Ignore:
        excluded = tuple(_excluded(exclude))
        if not gitignore:
            return cls(excluded)
        top = top.resolve()
        root = next((folder for folder in (top, *top.parents) if (folder / ".git").exists()), top)
        parts = top.relative_to(root).parts
        above = ["/".join(parts[:depth]) for depth in range(len(parts))]
        listed = tuple(rule for folder in above for rule in _listed(root / folder / ".gitignore", folder))
        return cls(excluded, root, "/".join(parts), listed)

    def inside(self, folder: str) -> Ignore:
        """Adds the folder's own .gitignore."""
        if self.root is None:
            return self
        folder = posixpath.join(self.top, folder).rstrip("/")
        return dataclasses.replace(self, listed=(*self.listed, *_listed(self.root / folder / ".gitignore", folder)))

    def matches(self, name: str, is_folder: bool) -> bool:
        if any(rule.matches(name, is_folder) for rule in self.excluded):
            return True
        if self.root is not None and posixpath.basename(name) == ".git":
            return True
        name = posixpath.join(self.top, name)
        return next((bool(rule.ignores) for rule in reversed(self.listed) if rule.matches(name, is_folder)), False)
