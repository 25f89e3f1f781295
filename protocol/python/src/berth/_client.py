"""The way in."""

from __future__ import annotations

import os
import ssl
from collections.abc import AsyncIterator, Mapping, Sequence

import httpx
from typing_extensions import Unpack

from . import _codec, models, params
from ._audit import AsyncEventStream
from ._builds import AsyncBuilds
from ._callback import TokenSource
from ._collections import AsyncHosts, AsyncSnapshots, AsyncTenants, AsyncVolumes
from ._http import Gateway, Request, keyed, route
from ._session import AsyncSession
from ._templates import AsyncTemplates
from ._tokens import Tokens
from .errors import TransportError, UnavailableError


class AsyncClient:
    """Talks to one gateway, by default at BERTH_URL with BERTH_TOKEN.

    The token may be a function that returns a new one. It is then renewed on an open socket before it lapses, and
    after the server refuses it. The timeout is how many seconds an HTTP answer may be silent. The transport replaces
    httpx's own, and does not carry sockets.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | TokenSource | None = None,
        *,
        timeout: float | None = 600,
        tls: ssl.SSLContext | None = None,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        url = os.environ.get("BERTH_URL", "") if url is None else url
        tokens = Tokens(os.environ.get("BERTH_TOKEN", "") if token is None else token)
        self._gateway = Gateway(url, tokens, timeout, tls, transport)

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    @property
    def url(self) -> str:
        return self._gateway.url

    @property
    def snapshots(self) -> AsyncSnapshots:
        return AsyncSnapshots(self._gateway)

    @property
    def volumes(self) -> AsyncVolumes:
        return AsyncVolumes(self._gateway)

    @property
    def templates(self) -> AsyncTemplates:
        return AsyncTemplates(self._gateway)

    @property
    def builds(self) -> AsyncBuilds:
        return AsyncBuilds(self._gateway)

    @property
    def tenants(self) -> AsyncTenants:
        return AsyncTenants(self._gateway)

    @property
    def hosts(self) -> AsyncHosts:
        return AsyncHosts(self._gateway)

    async def create(
        self, *, idempotency_key: str | None = None, **options: Unpack[params.CreateOptions]
    ) -> AsyncSession:
        """Returns a new session once a command can run in it. One call, or one key, makes at most one session.

        If the key returns a session that an earlier call made, no with block deletes it.
        """
        body = _codec.options(params.CreateOptions, options)
        request = Request("POST", route("sessions"), headers=keyed(idempotency_key), body=body)
        info = await self._gateway.fetch(models.Session, request)
        return AsyncSession(self._gateway, info, owned=not (idempotency_key and info.existed))

    async def get(self, session_id: str) -> AsyncSession:
        """Returns a session without waking it."""
        info = await self._gateway.fetch(models.Session, Request("GET", route("sessions", session_id)))
        return AsyncSession(self._gateway, info)

    async def list(
        self, *, state: models.State | None = None, metadata: Mapping[str, str] | None = None
    ) -> AsyncIterator[AsyncSession]:
        """Yields the sessions that have this state and all this metadata, newest first."""
        query = {"state": state, **{f"metadata.{key}": value for key, value in (metadata or {}).items()}}
        async for page in self._gateway.pages(models.SessionList, Request("GET", route("sessions"), query)):
            for info in page.sessions:
                yield AsyncSession(self._gateway, info)

    async def events(
        self, *, kinds: Sequence[str] = (), session: str | None = None, after: str | None = None
    ) -> AsyncEventStream:
        """Returns once every later audit event of the caller's sessions will be in the stream.

        With after, which is a cursor or "start", the stream begins earlier. A kind may be the part before a dot.
        """
        stream = AsyncEventStream(self._gateway, kinds, session, after)
        await stream._begin()
        return stream

    async def healthy(self) -> bool:
        """Reports whether the gateway runs."""
        return await self._probe("/healthz")

    async def ready(self) -> bool:
        """Reports whether some vmhost takes new sessions."""
        return await self._probe("/readyz")

    async def close(self) -> None:
        """Closes the HTTP connections. Sessions and sockets go on."""
        await self._gateway.close()

    async def _probe(self, path: str) -> bool:
        try:
            await self._gateway.send(Request("GET", path, once=True))
        except (TransportError, UnavailableError):
            return False
        return True
