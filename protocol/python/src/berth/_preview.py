"""A link to a server in the guest, and requests to that server."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime

import httpx

from . import _retry, models
from ._http import Gateway

# They describe the body as it travelled, and it is handed over decoded.
_ENCODING_HEADERS = ("Content-Encoding", "Content-Length", "Transfer-Encoding")


class AsyncPreview:
    """A link to one port of a session. Whoever has it can use that port."""

    def __init__(self, gateway: Gateway, link: models.Preview) -> None:
        self._gateway = gateway
        self._link = link

    def __repr__(self) -> str:
        return f"<AsyncPreview {httpx.URL(self.url).host}>"

    @property
    def url(self) -> str:
        """The link for a browser."""
        return self._link.url

    @property
    def expires_at(self) -> datetime:
        return self._link.expires_at

    @property
    def direct_url(self) -> str:
        """The link for any other HTTP client, which must also send direct_headers."""
        return self._link.direct_url

    @property
    def direct_headers(self) -> Mapping[str, str]:
        return self._link.direct_headers

    async def request(
        self,
        method: str = "GET",
        path: str = "/",
        *,
        headers: Mapping[str, str] | None = None,
        content: bytes | str | None = None,
        json: object = None,
    ) -> httpx.Response:
        """Sends one request to the server, for a path such as "/health?full=1", and returns its answer of any status.

        The link's host name need not resolve. It sends no API token, keeps no cookies, and follows no redirect,
        since the guest chooses where those lead. The Location of one within the preview is a path.
        """
        if not path.startswith("/"):
            raise ValueError('a preview\'s path starts with "/"')
        gateway, link = self._gateway, httpx.URL(self.url)
        address = httpx.URL(gateway.url + path)
        address = address.copy_with(query=b"&".join(filter(None, [address.query, link.query])))
        request = gateway.previews.build_request(method, address, headers=headers, content=content, json=json)
        request.headers["Berth-Preview-Host"] = link.host
        try:
            response = await gateway.previews.send(request, stream=True)
        except httpx.RequestError as error:
            raise _retry.broken(gateway.url, error) from error
        body = await gateway.read(response)
        if "Content-Encoding" in response.headers:
            for name in _ENCODING_HEADERS:
                response.headers.pop(name, None)
        # Its errors quote the request, so that has the path without the link's secret.
        shown = httpx.Request(method, httpx.URL(gateway.url + path))
        return httpx.Response(response.status_code, headers=response.headers, content=body, request=shown)
