"""One session."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Any, Literal

from typing_extensions import Unpack

from . import _codec, _retry, _websocket, models, params
from ._callback import OnResult, OnText
from ._code import AsyncContexts, CellReader, Execution
from ._files import AsyncFiles
from ._http import Gateway, Request, keyed, route
from ._port import AsyncPort
from ._preview import AsyncPreview
from ._processes import AsyncProcesses, await_result, process_request
from ._socket import AsyncSocket, connect
from .errors import CommandError, ConflictError

_LONGEST_PORT_WAIT = 15 * 60.0  # the most that a gateway allows, and a wake


def _queued(queue: params.Duration | None) -> dict[str, Any]:
    return {} if queue is None else _codec.fields(queue=_codec.duration(queue))


class AsyncSession:
    """A session. Leaving its with block deletes it only if the call that returned this object made it."""

    def __init__(self, gateway: Gateway, info: models.Session, *, owned: bool = False) -> None:
        self._gateway = gateway
        self._info = info
        self._owned = owned

    def __repr__(self) -> str:
        return f"<AsyncSession {self.id}>"

    async def __aenter__(self) -> AsyncSession:
        return self

    async def __aexit__(self, *error: object) -> None:
        if self._owned:
            await self.delete()

    def _request(self, method: str, *names: str, **rest: Any) -> Request:
        return Request(method, route("sessions", self.id, *names), **rest)

    async def _refreshed(self, request: Request) -> models.Session:
        self._info = await self._gateway.fetch(models.Session, request)
        return self._info

    @property
    def id(self) -> str:
        return self._info.id

    @property
    def info(self) -> models.Session:
        """The session as the last call that returns one found it."""
        return self._info

    @property
    def files(self) -> AsyncFiles:
        return AsyncFiles(self._gateway, self.id)

    @property
    def processes(self) -> AsyncProcesses:
        return AsyncProcesses(self._gateway, self.id)

    @property
    def contexts(self) -> AsyncContexts:
        return AsyncContexts(self._gateway, self.id)

    async def run(
        self,
        command: params.Command,
        *,
        input: str | bytes | None = None,
        check: bool = False,
        max_output: int | None = None,
        **options: Unpack[params.ProcessOptions],
    ) -> models.Result:
        """Runs a line for bash or a program with arguments, once however often the connection is cut.

        A command that fails is an error only with check. The result has the head and the tail of a stream that is
        longer than max_output, by default 64 KiB.
        """
        if input is None:
            request = self._request("POST", "processes", body=process_request(command, options))
            result = await await_result(self._gateway, request, max_output)
        else:
            options["stdin"] = True
            process = await self.processes.start(command, **options)
            with suppress(ConflictError):  # it need not read its input; the wait reports any other conflict
                await self.processes.write(process.id, input, close=True)
            result = await self.processes.wait(process.id, max_output=max_output)
        if check and (result.status != "exited" or result.exit_code != 0):
            raise CommandError(result)
        return result

    async def run_code(
        self,
        code: str,
        *,
        on_stdout: OnText | None = None,
        on_stderr: OnText | None = None,
        on_result: OnResult | None = None,
        **options: Unpack[params.CodeOptions],
    ) -> Execution:
        """Runs a cell in a context that keeps its variables, once however often the connection is cut.

        A cell that fails raises nothing: its execution has an error. The callbacks get what it reports as that comes.
        Cancelling the call, Ctrl-C, or a callback that raises interrupts the cell.
        """
        body = _codec.options(params.CodeOptions, options) | {"code": code}
        body["id"] = body.get("id") or _codec.random_name("c_")
        return await CellReader(self._gateway, self.id, body["id"], on_stdout, on_stderr, on_result).run(body)

    async def wait_cell(
        self,
        cell_id: str,
        *,
        on_stdout: OnText | None = None,
        on_stderr: OnText | None = None,
        on_result: OnResult | None = None,
    ) -> Execution:
        """Follows a cell that was sent before, from its start to its end. Cancelling the call leaves it running."""
        return await CellReader(self._gateway, self.id, cell_id, on_stdout, on_stderr, on_result).wait()

    async def interrupt_cell(self, cell_id: str) -> None:
        """Stops one cell, be it running or waiting, and returns once it has ended."""
        await self._gateway.send(self._request("POST", "code", cell_id, "interrupt"))

    async def connect(self) -> AsyncSocket:
        """Opens a socket for terminals and streaming commands, without waking the session."""
        return await connect(self._gateway, self.id)

    async def refresh(self) -> models.Session:
        """Reads the session again, without waking it."""
        return await self._refreshed(self._request("GET"))

    async def update(self, **options: Unpack[params.UpdateOptions]) -> models.Session:
        """Changes settings, variables and limits, without waking the session.

        A new vcpus, memory_mib or disk_mib needs restart=True, which boots its files afresh, and is never retried.
        """
        body = _codec.options(params.UpdateOptions, options)
        return await self._refreshed(self._request("PATCH", body=body, once=bool(options.get("restart"))))

    async def pause(self) -> models.Session:
        """Returns once the session is stored."""
        return await self._refreshed(self._request("POST", "pause"))

    async def resume(
        self, *, from_: models.ResumeFrom | None = None, queue: params.Duration | None = None
    ) -> models.Session:
        """Wakes the session, or brings a crashed one back with its newest files.

        With from_="checkpoint", a crashed one goes back to its last checkpoint, processes and all, and newer files are
        kept as the snapshot that kept_snapshot names. The queue is how long to wait for room.
        """
        body = _codec.fields(from_=from_) or None
        return await self._refreshed(self._request("POST", "resume", query=_queued(queue), body=body))

    async def restart(self) -> models.Session:
        """Boots the session's files afresh, in a new generation. Only its services start again. It is never retried."""
        return await self._refreshed(self._request("POST", "restart", once=True))

    async def delete(self) -> None:
        """Ends the session for good. Deleting it again is no error."""
        await self._gateway.send(self._request("DELETE"))

    async def fork(
        self, *, queue: params.Duration | None = None, **options: Unpack[params.ForkOptions]
    ) -> AsyncSession:
        """Returns a new session that goes on from this instant, processes and all."""
        body = _codec.options(params.ForkOptions, options)
        request = self._request("POST", "fork", query=_queued(queue), headers=keyed(), body=body)
        return AsyncSession(self._gateway, await self._gateway.fetch(models.Session, request), owned=True)

    async def forks(
        self, count: int, *, queue: params.Duration | None = None, **options: Unpack[params.ForkOptions]
    ) -> Sequence[AsyncSession]:
        """Returns several forks of one instant."""
        body = _codec.options(params.ForkOptions, options) | {"count": count}
        request = self._request("POST", "forks", query=_queued(queue), headers=keyed(), body=body)
        made = await self._gateway.fetch(models.SessionList, request)
        return [AsyncSession(self._gateway, info, owned=True) for info in made.sessions]

    async def snapshot(self, name: str | None = None) -> models.Snapshot:
        """Keeps this instant under a name, by default a random one."""
        request = self._request("POST", "snapshots", headers=keyed(), body=_codec.fields(name=name))
        return await self._gateway.fetch(models.Snapshot, request)

    async def rollback(self, snapshot: str) -> models.Session:
        """Goes back to one of the session's snapshots, in a new generation. It is never retried."""
        return await self._refreshed(self._request("POST", "rollback", body={"snapshot": snapshot}, once=True))

    async def rescue(self) -> models.Session:
        """Is restart for a paused or crashed session only, and starts no service."""
        return await self._refreshed(self._request("POST", "rescue", once=True))

    async def usage(self) -> models.Usage:
        return await self._gateway.fetch(models.Usage, self._request("GET", "usage"))

    async def metrics(self) -> models.Metrics:
        """Returns samples of its CPU, memory and disk since it last woke."""
        return await self._gateway.fetch(models.Metrics, self._request("GET", "metrics"))

    async def audit(self, *, kinds: Sequence[str] = (), after: str | None = None) -> AsyncIterator[models.AuditEvent]:
        """Yields the audit trail, oldest first, after the event with that id. A kind may be the part before a dot."""
        request = self._request("GET", "audit", query={"kind": kinds or None, "cursor": after})
        async for page in self._gateway.pages(models.AuditList, request):
            for event in page.events:
                yield event

    async def mint_token(
        self, scope: Literal["attach", "watch"] = "attach", *, ttl: params.Duration | None = None
    ) -> models.Token:
        """Returns a token for this session alone."""
        request = self._request("POST", "tokens", body=_codec.fields(scope=scope, ttl=ttl))
        return await self._gateway.fetch(models.Token, request)

    async def revoke_tokens(self) -> None:
        """Revokes every token and preview link made for the session so far."""
        await self._gateway.send(self._request("DELETE", "tokens"))

    async def preview(
        self, port: int, *, ttl: params.Duration | None = None, public_host: bool | None = None
    ) -> AsyncPreview:
        """Returns a link that serves one port over HTTP. With public_host, the server sees the link's own address."""
        request = self._request("POST", "previews", body=_codec.fields(port=port, ttl=ttl, public_host=public_host))
        return AsyncPreview(self._gateway, await self._gateway.fetch(models.Preview, request))

    async def ports(self) -> Sequence[int]:
        """Returns the ports on which the guest listens, without waking it."""
        return (await self._gateway.fetch(models.PortList, self._request("GET", "ports"))).ports

    async def wait_for_port(self, port: int, *, timeout: params.Duration = 30) -> None:
        """Returns once something in the guest listens on the port. After the timeout, the code is port_closed."""
        query = _codec.fields(wait=port, timeout=_codec.duration(timeout))
        await self._gateway.send(self._request("GET", "ports", query=query, silence=_LONGEST_PORT_WAIT))

    async def open_port(self, port: int) -> AsyncPort:
        """Connects to a TCP port of the guest. If nothing listens there, the code is port_closed."""
        gateway, path = self._gateway, route("sessions", self.id, "ports", str(port))
        gateway.tokens.drop()  # the connection ends with its token, so take the newest
        return AsyncPort(
            await _retry.retry(gateway.tokens, _retry.ATTEMPTS, lambda: _websocket.dial(gateway, path, "berth.port"))
        )
