"""The frames of berth.v1, as docs/reference/protocol.md describes them."""

import json
import struct
from typing import Any

from .errors import ProtocolError

SUBPROTOCOL = "berth.v1"
MAX_CLIENT_FRAME = 256 << 10
MAX_SERVER_FRAME = (4 << 20) + 1024
MAX_DATA = 64 << 10
INPUT_WINDOW = 128 << 10
MAX_CREDIT = 16 << 20
MAX_CHANNELS = 256

# A text frame's JSON object, or a binary frame's type, channel, offset and data.
Frame = dict[str, Any]

_HEADER = struct.Struct(">BIQ")
_DATA_TYPES = ["stdout", "stderr", "input", "screen"]  # kinds 1 to 4
_SERVER_TYPES = {
    "hello", "session", "attached", "ack", "size", "gap", "signaled", "exit", "error", "renewed", "heartbeat",
}  # fmt: skip
_BOUNDS = {"channel": 1 << 32, "offset": 1 << 53, "missed": 1 << 53}


def encode(frame: Frame) -> str | bytes:
    if frame["type"] not in _DATA_TYPES:
        return json.dumps(frame, separators=(",", ":"), allow_nan=False)
    return _HEADER.pack(_DATA_TYPES.index(frame["type"]) + 1, frame["channel"], frame["offset"]) + bytes(frame["data"])


def decode(message: str | bytes) -> Frame | None:
    """Reads a message of the server. It returns None for a type or a kind that is newer than this SDK."""
    frame = _decode_text(message) if isinstance(message, str) else _decode_binary(message)
    if frame is not None:
        for name, bound in _BOUNDS.items():
            number = frame.get(name, 0)
            if type(number) is not int or not 0 <= number < bound:
                raise ProtocolError(f"the gateway sent {frame['type']} with the {name} {number!r:.40}")
    return frame


def _decode_text(message: str) -> Frame | None:
    try:
        frame = json.loads(message)
    except (ValueError, RecursionError) as error:
        raise ProtocolError(f"the gateway sent a text frame that is not JSON: {error}") from error
    if not isinstance(frame, dict) or not isinstance(kind := frame.get("type"), str) or not kind:
        raise ProtocolError("the gateway sent a text frame with no type")
    if kind in _DATA_TYPES:
        raise ProtocolError(f"the gateway sent {kind} in a text frame")
    return frame if kind in _SERVER_TYPES else None


def _decode_binary(message: bytes) -> Frame | None:
    if len(message) < _HEADER.size:
        raise ProtocolError(f"the gateway sent a binary frame of only {len(message)} bytes")
    kind, channel, offset = _HEADER.unpack_from(message)
    if not 1 <= kind <= len(_DATA_TYPES):
        return None
    return {"type": _DATA_TYPES[kind - 1], "channel": channel, "offset": offset, "data": message[_HEADER.size :]}
