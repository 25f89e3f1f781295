"""Which failures are worth another try, and when."""

import asyncio
import random
import ssl
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ._tokens import Tokens
from .errors import APIError, BerthError, ProtocolError, QuotaError, TransportError, UnavailableError

T = TypeVar("T")

ATTEMPTS = 4  # of one request, and of a socket's first connection
FIRST_WAIT = 0.1
LONGEST_WAIT = 5.0


def transient(error: Exception) -> bool:
    return isinstance(error, TransportError | UnavailableError | QuotaError)


def broken(url: str, error: Exception) -> BerthError:
    """Returns the error for a failure of the network. No retry mends a certificate."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return ProtocolError(f"{url} cannot be trusted: {cause}")
        cause = cause.__cause__ or cause.__context__
    return TransportError(f"the connection to {url} failed: {str(error) or type(error).__name__}")


async def back_off(failures: int, cause: Exception) -> None:
    """Waits, with jitter, twice as long for each failure in a row. Retry-After counts up to the longest wait."""
    half = min(FIRST_WAIT * 2 ** min(failures, 16), LONGEST_WAIT) / 2
    asked = cause.problem.retry_after or 0 if isinstance(cause, APIError) else 0
    await asyncio.sleep(max(half, min(asked, LONGEST_WAIT)) + random.uniform(0, half))


def _lacks_room(error: Exception) -> bool:
    return isinstance(error, APIError) and (error.status == 429 or error.code in ("no_capacity", "host_disk_full"))


async def retry(tokens: Tokens, attempts: int, attempt: Callable[[], Awaitable[T]], *, queued: bool = False) -> T:
    """Tries until it works, fails for good or has had its attempts. A refused token is replaced once, for free.

    A request that is queued has already waited for room as long as it asked.
    """
    failures, renewed = 0, False
    while True:
        try:
            return await attempt()
        except BerthError as error:
            if not renewed and tokens.drop_if_refused(error):
                renewed = True
                continue
            failures += 1
            if failures >= attempts or not transient(error) or (queued and _lacks_room(error)):
                raise
            await back_off(failures, error)
