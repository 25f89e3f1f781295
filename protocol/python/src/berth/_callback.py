"""The functions that a user hands to the SDK."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from . import models
from ._threads import in_thread
from .results import CellResult

TokenSource = Callable[[], str | Awaitable[str]]
Progress = Callable[[models.BuildEvent], object]
OnText = Callable[[str], object]
OnResult = Callable[[CellResult], object]


async def call_back(function: Callable[..., object], *arguments: object) -> Any:
    """Calls a plain function in a thread, where it may block and use the SDK, and awaits an async one."""
    result = await in_thread(lambda: function(*arguments))
    return await result if inspect.isawaitable(result) else result
