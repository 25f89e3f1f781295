"""One call of the HTTP API: its address, token, retries and errors."""

import asyncio
import dataclasses
import functools
import json
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any, Protocol, TypeVar

import httpx

from . import _codec, _retry, models
from ._content import Upload
from ._tokens import Tokens, trim
from .errors import APIError, BerthError, ProtocolError, from_problem, refusal

T = TypeVar("T")

MAX_ANSWER = 64 << 20
CONNECT_TIMEOUT = 30.0

# The refusals of a proxy, which sends no problem document.
_STATUS_CODES: dict[int, models.Code] = {
    401: "token_invalid",
    403: "forbidden",
    404: "route_not_found",
    413: "too_large",
    429: "unavailable",
    502: "unavailable",
    503: "unavailable",
    504: "unavailable",
}


class Paged(Protocol):
    @property
    def next_cursor(self) -> str | None: ...


Page = TypeVar("Page", bound=Paged)


@dataclasses.dataclass
class Request:
    """Unless once is set, it is safe to repeat."""

    method: str
    path: str
    query: dict[str, Any] = dataclasses.field(default_factory=dict)  # None and False are left out
    headers: dict[str, str] = dataclasses.field(default_factory=dict)
    body: Mapping[str, object] | None = None
    upload: Upload | None = None
    once: bool = False
    silence: float | None = None  # in place of the client's timeout


def route(*names: str) -> str:
    return "/v1/" + "/".join(map(_codec.check_name, names))


def keyed(key: str | None = None) -> dict[str, str]:
    """Returns the header with which all tries of a request make one thing."""
    return {"Idempotency-Key": key or _codec.random_name()}


def refused(status: int, body: bytes, retry_after: str) -> APIError:
    try:
        problem = _codec.parse(models.Problem, body)
    except ProtocolError:
        code = _STATUS_CODES.get(status, "internal" if status >= 500 else "invalid_request")
        detail = f"the server answered {status}, which did not come from a Berth gateway; check the URL and any proxy"
        problem = refusal(status, code, detail).problem
    seconds = int(retry_after[:9]) if retry_after.isdecimal() else problem.retry_after
    return from_problem(dataclasses.replace(problem, status=status, retry_after=seconds))


async def lines(chunks: AsyncGenerator[bytes, None], limit: int) -> AsyncGenerator[bytes, None]:
    """Yields whole lines only, without their ends."""
    unread = bytearray()
    async with aclosing(chunks):
        async for chunk in chunks:
            unread += chunk
            if b"\n" in chunk:
                *whole, unread = unread.split(b"\n")
                for line in whole:
                    yield bytes(line).removesuffix(b"\r")
            if len(unread) > limit:
                raise ProtocolError(f"the answer has a line of over {limit} bytes")


def _check_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(trim(text))
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError("give a URL such as http://127.0.0.1:7681, or set BERTH_URL to one")
    if url.userinfo or "?" in text or "#" in text:
        raise ValueError("the URL cannot have a user, a query or a fragment; give the token separately")
    return url


class Gateway:
    """What all objects of one client share. It follows no redirect, so that a token reaches no other address."""

    def __init__(
        self,
        url: str,
        tokens: Tokens,
        timeout: float | None,
        tls: ssl.SSLContext | None,
        transport: httpx.AsyncBaseTransport | None,
    ) -> None:
        address = _check_url(url)
        self.url = str(address).rstrip("/")
        self.tokens = tokens
        self.local = address.host in ("localhost", "127.0.0.1", "::1")  # never reached through a proxy
        self.tls = (tls or httpx.create_ssl_context()) if address.scheme == "https" else None
        self._timeout = timeout
        client = functools.partial(
            httpx.AsyncClient,
            verify=self.tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),  # plain HTTP need not load the roots
            transport=transport,
            trust_env=not self.local,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),  # each wait holds one
        )
        self._http = client()
        self.previews = client(  # a guest's cookies must reach neither the API nor another guest
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
            timeout=httpx.Timeout(timeout, connect=CONNECT_TIMEOUT),
        )

    async def close(self) -> None:
        await self._http.aclose()
        await self.previews.aclose()

    async def _send(self, request: Request) -> httpx.Response:
        headers = await self.tokens.headers()
        content: bytes | AsyncIterator[bytes] | None = None
        if request.body is not None:
            headers["Content-Type"] = "application/json"
            content = json.dumps(request.body, allow_nan=False).encode()
        elif request.upload is not None:
            headers["Content-Type"] = "application/octet-stream"
            if request.upload.size is not None:
                headers["Content-Length"] = str(request.upload.size)
            content = request.upload.chunks()
        built = self._http.build_request(
            request.method,
            self.url + request.path,
            params={key: value for key, value in request.query.items() if value is not None and value is not False},
            headers=headers | request.headers,
            content=content,
            timeout=httpx.Timeout(request.silence or self._timeout, connect=CONNECT_TIMEOUT),
        )
        try:
            response = await self._http.send(built, stream=True)
        except httpx.RequestError as error:
            raise _retry.broken(self.url, error) from error
        if not response.is_success:
            raise refused(response.status_code, await self.read(response), response.headers.get("Retry-After", ""))
        return response

    async def exchange(self, request: Request, receive: Callable[[httpx.Response], Awaitable[T]]) -> T:
        """Hands a successful response to receive, whose failures are retried too."""

        async def attempt() -> T:
            return await receive(await self._send(request))

        if request.upload is None or request.upload.repeatable:
            queued = bool(request.query.get("queue") or (request.body or {}).get("queue"))
            return await _retry.retry(self.tokens, 1 if request.once else _retry.ATTEMPTS, attempt, queued=queued)
        try:
            return await attempt()
        except BerthError as error:
            self.tokens.drop_if_refused(error)
            raise

    async def open(self, request: Request) -> httpx.Response:
        """Returns a response whose body is still to come, for chunks."""
        return await self.exchange(request, lambda response: asyncio.sleep(0, response))

    async def chunks(self, response: httpx.Response) -> AsyncGenerator[bytes, None]:
        """Yields a body and closes it. One that is cut short is an error."""
        try:
            async for chunk in response.aiter_bytes():
                yield chunk
        except httpx.RequestError as error:
            raise _retry.broken(self.url, error) from error
        finally:
            await response.aclose()

    async def stream(self, request: Request) -> AsyncGenerator[bytes, None]:
        async with aclosing(self.chunks(await self.open(request))) as chunks:
            async for chunk in chunks:
                yield chunk

    async def read(self, response: httpx.Response, into: bytearray | None = None) -> bytes:
        """Returns a whole body. After a failure, into has what came."""
        body = bytearray() if into is None else into
        async with aclosing(self.chunks(response)) as chunks:
            async for chunk in chunks:
                body += chunk
                if len(body) > MAX_ANSWER:
                    raise ProtocolError(f"the answer of {self.url} is over {MAX_ANSWER} bytes")
        return bytes(body)

    async def send(self, request: Request) -> None:
        await self.exchange(request, self.read)

    async def fetch(self, kind: type[T], request: Request) -> T:
        return _codec.parse(kind, await self.exchange(request, self.read))

    async def pages(self, kind: type[Page], request: Request) -> AsyncIterator[Page]:
        while True:
            page = await self.fetch(kind, request)
            yield page
            if not page.next_cursor:
                return
            request.query["cursor"] = page.next_cursor
