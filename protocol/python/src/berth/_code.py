"""Cells of code, and the contexts that keep their variables."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import httpx

from . import _codec, _retry, models, params
from ._callback import OnResult, OnText, call_back
from ._http import MAX_ANSWER, Gateway, Request, lines, route
from .errors import BerthError, ProtocolError, TransportError
from .results import CellResult

_MAX_BREAKS = 100  # in a row, with no event between them
_INTERRUPT_TIMEOUT = 10.0


@dataclass(frozen=True, kw_only=True)
class Execution(models.Execution):
    """An ended cell with all that it reported. It has an error unless its status is ok."""

    @property
    def text(self) -> str | None:
        """The value of the cell's last expression, as plain text."""
        return next((result.text for result in self.results if result.main), None)


class CellReader:
    """Gathers the events of one cell, over as many connections as that takes."""

    def __init__(
        self,
        gateway: Gateway,
        session_id: str,
        cell_id: str,
        on_stdout: OnText | None,
        on_stderr: OnText | None,
        on_result: OnResult | None,
    ) -> None:
        self._gateway = gateway
        self._session_id = session_id
        self._path = route("sessions", session_id, "code", cell_id)
        callbacks = {"stdout": on_stdout, "stderr": on_stderr, "result": on_result}
        self._callbacks = {kind: callback for kind, callback in callbacks.items() if callback is not None}
        self._untold: list[tuple[str, Any]] = []  # each with its kind; the gateway bounds a cell's report
        self._news = asyncio.Event()
        self._in_callback = False  # it stays set if the callback fails
        self._last = 0
        self._cell: models.Cell | None = None
        self._texts: dict[str, list[str]] = {"stdout": [], "stderr": []}
        self._results: list[CellResult] = []
        self._error: models.CellError | None = None

    async def run(self, body: dict[str, Any]) -> Execution:
        """Sends the cell, and interrupts it if the caller gives up."""
        request = Request("POST", route("sessions", self._session_id, "code"), {"stream": True}, body=body)
        try:
            return await self._follow(request)
        except BaseException as error:
            if self._in_callback or isinstance(error, asyncio.CancelledError):
                interrupt = self._gateway.send(Request("POST", self._path + "/interrupt"))
                with suppress(BerthError, asyncio.TimeoutError):
                    await asyncio.wait_for(interrupt, _INTERRUPT_TIMEOUT)
            raise

    async def wait(self) -> Execution:
        return await self._follow(self._rest())

    def _rest(self) -> Request:
        query = {"stream": True, "generation": self._cell and self._cell.generation}
        return Request("GET", self._path, query, {"Last-Event-ID": str(self._last)})

    async def _follow(self, request: Request) -> Execution:
        """Reads on while a callback runs, so that a slow one catches up in few calls."""
        gathering = asyncio.create_task(self._gather(request))
        gathering.add_done_callback(lambda _: self._news.set())
        try:
            while self._untold or not gathering.done():
                await self._news.wait()
                self._news.clear()
                await self._tell()
            return gathering.result()
        finally:
            gathering.cancel()
            await asyncio.gather(gathering, return_exceptions=True)

    async def _tell(self) -> None:
        untold, self._untold = self._untold, []
        for kind, run in groupby(untold, lambda part: part[0]):
            values = [value for _, value in run]
            self._in_callback = True
            for value in values if kind == "result" else ["".join(values)]:
                await call_back(self._callbacks[kind], value)
            self._in_callback = False

    async def _gather(self, request: Request) -> Execution:
        """Never repeats a request that was accepted, so that a session which has lost the cell cannot run it again."""
        breaks = 0
        while True:
            response = await self._gateway.open(request)
            before = self._last
            try:
                return await self._read(response)
            except TransportError as error:
                breaks = 0 if self._last > before else breaks + 1
                if breaks > _MAX_BREAKS:
                    raise
                await _retry.back_off(0, error)
            request = self._rest()

    async def _read(self, response: httpx.Response) -> Execution:
        async with aclosing(lines(self._gateway.chunks(response), MAX_ANSWER)) as answer:
            async for line in answer:
                if not line.startswith(b"data: "):
                    continue
                event = _codec.parse(models.CellEvent, line.removeprefix(b"data: "))
                self._add(event)
                if event.type == "end":
                    return self._execution()
        raise TransportError(f"the connection to {self._gateway.url} ended before the cell did")

    def _add(self, event: models.CellEvent) -> None:
        self._last = event.id
        self._cell = event.cell or self._cell
        self._error = event.error or self._error
        value: object = None
        if event.type in self._texts:
            value = event.text or ""
            self._texts[event.type].append(value)
        elif event.type == "result":
            value = event.result or CellResult()
            self._results.append(value)
        if event.type in self._callbacks:
            self._untold.append((event.type, value))
            self._news.set()

    def _execution(self) -> Execution:
        if self._cell is None:
            raise ProtocolError("the cell ended with no record")
        stdout, stderr = "".join(self._texts["stdout"]), "".join(self._texts["stderr"])
        return Execution(**vars(self._cell), stdout=stdout, stderr=stderr, results=self._results, error=self._error)


class AsyncContexts:
    """The sets of variables in which a session's cells run."""

    def __init__(self, gateway: Gateway, session_id: str) -> None:
        self._gateway = gateway
        self._id = session_id

    def _request(self, method: str, *names: str, **rest: Any) -> Request:
        return Request(method, route("sessions", self._id, "contexts", *names), **rest)

    async def list(self) -> Sequence[models.CodeContext]:
        """Returns all of them, oldest first, without waking the session."""
        return (await self._gateway.fetch(models.ContextList, self._request("GET"))).contexts

    async def create(
        self,
        name: str | None = None,
        *,
        language: models.Language | None = None,
        cwd: params.Path | None = None,
        user: str | None = None,
    ) -> models.CodeContext:
        """Returns a context, by default with a random name, once its kernel is ready."""
        body = _codec.fields(name=name or _codec.random_name("x_"), language=language, cwd=cwd, user=user)
        return await self._gateway.fetch(models.CodeContext, self._request("POST", body=body))

    async def restart(self, name: str) -> models.CodeContext:
        """Ends its cells, and has it forget its variables. It is never retried."""
        return await self._gateway.fetch(models.CodeContext, self._request("POST", name, "restart", once=True))

    async def interrupt(self, name: str) -> None:
        """Stops the cells that run or wait in it, and keeps its variables. It is never retried."""
        await self._gateway.send(self._request("POST", name, "interrupt", once=True))

    async def delete(self, name: str) -> None:
        """Ends its cells and its kernel, and forgets it. It is never retried."""
        await self._gateway.send(self._request("DELETE", name, once=True))
