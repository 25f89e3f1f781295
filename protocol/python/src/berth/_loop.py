"""The event loop behind the blocking flavour: one daemon thread for the process, started at first use."""

import asyncio
import os
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

_CLEANUP_TIMEOUT = 10.0

_lock = threading.Lock()
_running: asyncio.AbstractEventLoop | None = None


def _forget() -> None:
    global _lock, _running
    _lock, _running = threading.Lock(), None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)  # a child has no such thread


def _started() -> asyncio.AbstractEventLoop:
    global _running
    with _lock:
        if _running is None:
            _running = asyncio.new_event_loop()
            threading.Thread(target=_running.run_forever, name="berth", daemon=True).start()
        return _running


def call(work: Coroutine[Any, Any, T]) -> T:
    """Waits for the work's result. A KeyboardInterrupt cancels the work, and lets it clean up before a program ends."""
    loop, ended = _started(), threading.Event()
    task: asyncio.Task[Any] | None = None
    given_up = False

    async def tracked() -> T:
        nonlocal task
        task = asyncio.current_task()
        try:
            if given_up:
                work.close()
                raise asyncio.CancelledError
            return await work
        finally:
            ended.set()

    try:  # the work may be under way before this thread has its future
        return asyncio.run_coroutine_threadsafe(tracked(), loop).result()
    finally:
        given_up = True
        if task is not None and not ended.is_set():
            loop.call_soon_threadsafe(task.cancel)
            ended.wait(_CLEANUP_TIMEOUT)


def iterate(items: AsyncIterator[T]) -> Iterator[T]:
    """Fetches each item when it is asked for, so that a slow reader holds the source back."""
    loop, turn = _started(), asyncio.Lock()  # a cancelled step ends before the closing begins

    async def step() -> list[T]:
        async with turn:
            async for item in items:
                return [item]
            return []

    async def close() -> None:
        async with turn:
            if isinstance(items, AsyncGenerator):
                await items.aclose()

    try:
        while found := call(step()):
            yield found[0]
    finally:
        # Not waited for: the garbage collector gets here too, on the loop's own thread or after it has stopped.
        asyncio.run_coroutine_threadsafe(close(), loop)
