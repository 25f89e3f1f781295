"""The functions that a user hands to the SDK."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from . import models

TokenSource = Callable[[], str | Awaitable[str]]
Progress = Callable[[models.BuildEvent], object]


async def call_back(function: Callable[..., object], *arguments: object) -> Any:
    """Calls a plain function in a thread, where it may block and use the SDK, and awaits an async one."""
    result = await asyncio.to_thread(function, *arguments)
    return await result if inspect.isawaitable(result) else result
