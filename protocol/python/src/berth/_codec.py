"""Between JSON and the types of models and params."""

import base64
import dataclasses
import functools
import json
import os
import re
import secrets
import types
import typing
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import PurePath
from typing import Any, Literal, TypeVar

from .errors import ProtocolError, refusal
from .results import CellResult

T = TypeVar("T")

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_SPAN = re.compile(r"(\d+(?:\.\d*)?|\.\d+)(" + "|".join(_UNITS) + ")")


def check_name(name: str) -> str:
    """Refuses an id that could lead to another route."""
    if not _NAME.fullmatch(name):
        raise refusal(400, "invalid_request", f"{name!r:.80} is not a name: 1 to 64 letters, digits, _, . or -")
    return name


def random_name(prefix: str = "") -> str:
    """Returns a name that no other client will choose."""
    return prefix + secrets.token_hex(10)


def duration(value: timedelta | float | str) -> timedelta:
    """Reads seconds or text such as 1h30m."""
    if isinstance(value, str) and value and (value == "0" or not _SPAN.sub("", value)):
        value = sum(float(number) * _UNITS[unit] for number, unit in _SPAN.findall(value))
    if isinstance(value, int | float):
        value = timedelta(seconds=max(value, 1e-6) if value > 0 else value)  # zero often means never
    if isinstance(value, str) or value < timedelta(0):
        raise refusal(400, "invalid_request", f"{value!r:.80} is not a duration, such as 90 or '1h30m'")
    return value


def moment(text: str) -> datetime:
    # Python 3.10 reads neither a Z nor a fraction of any length but 3 or 6.
    text = re.sub(r"\.(\d+)", lambda fraction: f".{fraction[1]:0<6.6}", text)
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


def encode(value: object) -> Any:
    """Returns what json can write. A model's absent fields are left out; None in a mapping stays, as null."""
    if dataclasses.is_dataclass(value):
        return {key.rstrip("_"): encode(each) for key, each in vars(value).items() if each is not None}
    if isinstance(value, timedelta):
        return f"{duration(value).total_seconds():f}".rstrip("0").rstrip(".") + "s"
    if isinstance(value, os.PathLike):
        return value.as_posix() if isinstance(value, PurePath) else os.fsdecode(value)
    if isinstance(value, Mapping):
        return {key: encode(each) for key, each in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [encode(each) for each in value]
    return value


def fields(**given: object) -> dict[str, Any]:
    """Returns a request with those of its fields that are not None."""
    return {key.rstrip("_"): encode(value) for key, value in given.items() if value is not None}


def options(kind: type, given: Mapping[str, object]) -> dict[str, Any]:
    """Is fields for a method's keyword arguments, and refuses a misspelt one as Python would."""
    if unknown := given.keys() - kind.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}; there are {', '.join(kind.__annotations__)}")
    return fields(**given)


def parse(kind: type[T], text: str | bytes) -> T:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ProtocolError(f"the answer is not the JSON of a {kind.__name__}: {error}") from error
    return decode(kind, value)


def decode(kind: type[T], value: object) -> T:
    """Builds a model. Fields and values of enumerations that are newer than this SDK are no error."""
    try:
        return typing.cast(T, _decode(kind, value))
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise ProtocolError(f"the answer is not a {kind.__name__}: {error}") from error


_hints = functools.cache(typing.get_type_hints)


def _decode(kind: Any, value: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):  # always X | None
        return None if value is None else _decode(arguments[0], value)
    if origin is list:
        return [_decode(arguments[0], each) for each in value or []]
    if origin is dict:
        return {key: _decode(arguments[1], each) for key, each in (value or {}).items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        given = value.keys()
        present = {name: hint for name, hint in _hints(kind).items() if name.rstrip("_") in given}
        return kind(**{name: _decode(hint, value[name.rstrip("_")]) for name, hint in present.items()})
    if kind is CellResult:
        return CellResult(value.items())
    if kind is datetime:
        return moment(value)
    if kind is timedelta:
        return duration(value)
    if kind is bytes:
        return base64.b64decode(value, validate=True)
    if not isinstance(value, str if origin is Literal else int | float if kind is float else kind):
        raise TypeError(f"{value!r:.80} has the wrong type")
    return value
