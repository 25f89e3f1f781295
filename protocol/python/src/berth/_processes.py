"""A session's processes, over plain HTTP."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing
from typing import Any

import httpx
from typing_extensions import Unpack

from . import _codec, _retry, events, models, params
from ._content import Upload
from ._http import Gateway, Request, route
from .errors import TransportError

_MAX_INPUT = 1 << 20  # in one request
_MAX_BREAKS = 100  # of one wait, or in a row of one read of output


def process_request(command: params.Command | None, options: Mapping[str, object]) -> dict[str, Any]:
    """Gives the request an id unless it has one, so that a retry cannot run it twice."""
    request = _codec.options(params.ProcessOptions, options)
    request["id"] = request.get("id") or _codec.random_name("p_")
    if isinstance(command, str):
        request["command"] = command
    elif command is not None:
        request["argv"] = [str(_codec.encode(word) if isinstance(word, os.PathLike) else word) for word in command]
    return request


async def await_result(gateway: Gateway, request: Request, max_output: int | None) -> models.Result:
    """Starts its attempts afresh after a break that follows a heartbeat: a long wait may outlast many gateways."""
    request.query |= {"wait": True, "max_output": max_output}
    breaks = 0

    async def receive(response: httpx.Response) -> bytes | TransportError:
        body = bytearray()
        try:
            if (await gateway.read(response, body)).strip():
                return bytes(body)
            raise TransportError(f"the connection to {gateway.url} ended before the process did")
        except TransportError as error:
            if body.isspace() and breaks < _MAX_BREAKS:
                return error
            raise

    while isinstance(answer := await gateway.exchange(request, receive), TransportError):
        breaks += 1
        await _retry.back_off(0, answer)
    return _codec.parse(models.Result, answer)


class AsyncProcesses:
    """The commands and terminals of a session. They outlive the call that started them."""

    def __init__(self, gateway: Gateway, session_id: str) -> None:
        self._gateway = gateway
        self._id = session_id

    def _request(self, method: str, *names: str, **rest: Any) -> Request:
        return Request(method, route("sessions", self._id, "processes", *names), **rest)

    async def start(
        self, command: params.Command | None = None, **options: Unpack[params.ProcessOptions]
    ) -> models.Process:
        """Starts a line for bash or a program with arguments, and returns at once."""
        return await self._gateway.fetch(models.Process, self._request("POST", body=process_request(command, options)))

    async def list(self) -> Sequence[models.Process]:
        """Returns all of them, oldest first."""
        return (await self._gateway.fetch(models.ProcessList, self._request("GET"))).processes

    async def get(self, process_id: str) -> models.Process:
        return await self._gateway.fetch(models.Process, self._request("GET", process_id))

    async def wait(self, process_id: str, *, max_output: int | None = None) -> models.Result:
        """Returns a process's result once it has ended, and keeps the session awake until then."""
        return await await_result(self._gateway, self._request("GET", process_id), max_output)

    async def kill(self, process_id: str) -> models.Process:
        """Ends a process and all its descendants."""
        return await self._gateway.fetch(models.Process, self._request("POST", process_id, "kill"))

    async def signal(self, process_id: str, name: str) -> None:
        """Sends a signal such as INT. It is never retried."""
        await self._gateway.send(self._request("POST", process_id, "signal", body={"signal": name}, once=True))

    async def resize(self, process_id: str, cols: int, rows: int) -> None:
        await self._gateway.send(self._request("POST", process_id, "resize", body={"cols": cols, "rows": rows}))

    async def write(self, process_id: str, data: str | bytes, *, close: bool = False) -> None:
        """Returns once the process has accepted the input, which counts once however often it has to be sent."""
        data, writer = data.encode() if isinstance(data, str) else data, _codec.random_name("w")
        for offset in range(0, len(data) or 1, _MAX_INPUT):
            end = offset + _MAX_INPUT
            query = {"writer": writer, "offset": offset, "close": close and end >= len(data)}
            upload = Upload(data[offset:end])
            await self._gateway.send(self._request("POST", process_id, "stdin", query=query, upload=upload))

    async def output(
        self, process_id: str, stream: events.Stream = "stdout", *, offset: int | None = 0, follow: bool = False
    ) -> AsyncIterator[bytes]:
        """Yields a stream's exact bytes so far, or with follow until the process ends. It resumes after a cut.

        An offset that has left the log gives output_trimmed. None is the oldest byte retained.
        """
        query: dict[str, Any] = {"stream": stream, "offset": offset, "follow": follow}
        breaks = 0
        while True:
            response = await self._gateway.open(self._request("GET", process_id, "output", query=query))
            query["offset"] = int(response.headers.get("Berth-Offset", query["offset"] or 0))
            query["generation"] = response.headers.get("Berth-Generation")
            try:
                async with aclosing(self._gateway.chunks(response)) as chunks:
                    async for chunk in chunks:
                        query["offset"] += len(chunk)
                        breaks = 0
                        yield chunk
                return
            except TransportError as error:
                if (breaks := breaks + 1) > _MAX_BREAKS:
                    raise
                await _retry.back_off(breaks, error)

    def recording(self, process_id: str) -> AsyncIterator[bytes]:
        """Yields a terminal's retained output as asciicast v2."""
        return self._gateway.stream(self._request("GET", process_id, "recording"))
