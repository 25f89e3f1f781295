"""Opening a WebSocket to the gateway, and what its ending means."""

import asyncio
import time
from typing import cast

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.typing import Subprotocol

from . import _retry, models
from ._frames import MAX_SERVER_FRAME
from ._http import CONNECT_TIMEOUT, Gateway, refused
from .errors import APIError, BerthError, ProtocolError, TransportError, refusal

CLOSE_TIMEOUT = 1.0

# The other close codes are 4000 more than their status.
_STATUSES = {4402: 401, 4500: 409, 4501: 500, 4502: 503}


class Connection(ClientConnection):
    """Notes each piece that arrives, so that a large frame on a slow network is not taken for silence."""

    heard_at = 0.0

    def data_received(self, data: bytes) -> None:
        self.heard_at = time.monotonic()
        super().data_received(data)


class _Connect(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        return exc


async def dial(gateway: Gateway, path: str, subprotocol: str) -> Connection:
    headers = await gateway.tokens.headers()
    try:
        connection = await _Connect(
            "ws" + gateway.url.removeprefix("http") + path,
            additional_headers=headers,
            subprotocols=[Subprotocol(subprotocol)],
            ssl=gateway.tls,
            proxy=None if gateway.local else True,
            compression=None,
            open_timeout=CONNECT_TIMEOUT,
            close_timeout=CLOSE_TIMEOUT,
            ping_interval=None,  # the server pings
            max_size=MAX_SERVER_FRAME,
            create_connection=Connection,
        )
    except InvalidStatus as error:
        response = error.response
        retry_after = "".join(response.headers.get_all("Retry-After")[:1])
        raise refused(response.status_code, bytes(response.body or b""), retry_after) from None
    except (OSError, EOFError, asyncio.TimeoutError, WebSocketException) as error:
        raise _retry.broken(gateway.url, error) from error
    return cast(Connection, connection)


def explain(closed: ConnectionClosed, announced: APIError | None = None) -> BerthError:
    """Returns an error that is transient exactly if the table of close codes says to reconnect."""
    if closed.sent and closed.sent.code == 1009 and not closed.rcvd_then_sent:
        return ProtocolError(f"the gateway sent a frame over {MAX_SERVER_FRAME} bytes")
    code, reason = (closed.rcvd.code, closed.rcvd.reason) if closed.rcvd else (1006, "")
    if code >= 4000 and announced and announced.code == reason:
        return announced
    if 4400 <= code <= 4503 and reason:
        return refusal(_STATUSES.get(code, code - 4000), cast(models.Code, reason), "the gateway closed the socket")
    if code in (4408, 4429, 4502, 4503) or (code < 4000 and code not in (1000, 1009)):
        return TransportError(f"the socket's connection was lost, with code {code}")
    return ProtocolError(f"the socket was closed with code {code}")
