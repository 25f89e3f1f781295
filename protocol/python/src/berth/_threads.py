"""Blocking work, kept off the event loop."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


async def in_thread(work: Callable[[], T]) -> T:
    """Runs work on a thread of its own.

    The loop's executor has only a few threads, and connecting needs one to look the gateway up. Work that waits for
    another call, as an upload of a download does, would hold them all and wait for ever.
    """
    outcome: Future[T] = Future()
    context = contextvars.copy_context()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(context.run(work))
            except StopIteration as error:  # a future cannot carry it
                outcome.set_exception(RuntimeError(repr(error)))
            except BaseException as error:
                outcome.set_exception(error)

    threading.Thread(target=run, name="berth-work", daemon=True).start()
    return await asyncio.wrap_future(outcome)
