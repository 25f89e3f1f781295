"""What an attachment reports about its process."""

from dataclasses import dataclass
from typing import Literal

from . import models

Stream = Literal["stdout", "stderr"]


@dataclass(frozen=True)
class Output:
    """Bytes that start at this offset of their stream. They may end within a line or a character."""

    stream: Stream
    offset: int
    data: bytes


@dataclass(frozen=True)
class Screen:
    """A repaint for a terminal emulator, which stands for all of stdout before the offset."""

    offset: int
    data: bytes


@dataclass(frozen=True)
class Resized:
    """The terminal has this size from here on."""

    size: models.Size


@dataclass(frozen=True)
class Gap:
    """So many bytes have left the retained log. The stream goes on at the offset."""

    stream: Stream
    offset: int
    missed: int


@dataclass(frozen=True)
class Exit:
    """The process has ended. This follows the last byte of output."""

    process: models.Process


Event = Output | Screen | Resized | Gap | Exit


@dataclass
class Position:
    """Where a reader is in a process's output. A generation of 0 stands for any."""

    generation: int = 0
    stdout: int = 0
    stderr: int = 0
