"""The stream of audit events of many sessions."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing

from . import _codec, _retry, models
from ._http import Gateway, Request, lines, route
from .errors import BerthError, TransportError

_MAX_EVENT = 1 << 20
_SILENCE = 45.0  # three of the stream's heartbeats


class AsyncEventStream:
    """Audit events, each once, across reconnects. It holds a connection only while it is iterated over."""

    def __init__(self, gateway: Gateway, kinds: Sequence[str], session: str | None, after: str | None) -> None:
        self._gateway = gateway
        self._query = {"kind": kinds or None, "session": session}
        self._cursor = after or ""

    @property
    def cursor(self) -> str:
        """Where the stream stands, to give as after."""
        return self._cursor

    async def __aiter__(self) -> AsyncIterator[models.AuditEvent]:
        """Yields events until trying again cannot help. A later loop goes on after the last one yielded."""
        failures = 0
        while True:
            try:
                async with aclosing(self._read()) as found:
                    async for event in found:
                        if event:
                            failures = 0
                            yield event
            except BerthError as error:
                if not _retry.transient(error):
                    raise
                await _retry.back_off(failures, error)
                failures += 1

    async def _begin(self) -> None:
        async with aclosing(self._read()) as found:
            await anext(found)  # the first thing in a stream is its cursor

    async def _read(self) -> AsyncGenerator[models.AuditEvent | None, None]:
        """Yields one connection's events, and None for a heartbeat."""
        request = Request("GET", route("events"), {**self._query, "after": self._cursor or None}, silence=_SILENCE)
        cursor, data = self._cursor, b""
        async with aclosing(lines(self._gateway.stream(request), _MAX_EVENT)) as answer:
            async for line in answer:
                name, _, value = line.partition(b": ")
                if name == b"id":
                    cursor = value.decode(errors="replace")
                elif name == b"data":
                    data = value
                elif not line:  # only this shows that the lines before it were whole
                    event = _codec.parse(models.AuditEvent, data) if data else None
                    self._cursor, data = cursor, b""
                    yield event
        raise TransportError(f"the events of {self._gateway.url} broke off")
