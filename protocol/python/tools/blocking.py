"""Gives each public class AsyncX a blocking twin X, whose methods run the original's on the SDK's own event loop."""

import ast
import re

SPECIAL = {"__aenter__": "__enter__", "__aexit__": "__exit__", "__aiter__": "__iter__", "__repr__": "__repr__"}

HEADER = '''"""The blocking flavour of each Async class."""
from __future__ import annotations
import os
import ssl
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Literal
import httpx
from typing_extensions import Unpack
from . import _loop, events, models, params
from ._content import Content
from ._files import FilePath, Globs, Mode, Versioned
from ._callback import OnResult, OnText, Progress, TokenSource
from ._code import Execution
'''


def plain(text):
    return re.sub(r"\bAsync(?=[A-Z])", "", text)


def docstring(node, indent):
    text = ast.get_docstring(node, clean=False)
    return [f'{indent}"""{text}"""'] if text else []


def forwarded(arguments):
    """Returns the arguments of a call that passes on all that a method took."""
    passed = [argument.arg for argument in arguments.args[1:]]
    passed += [f"*{arguments.vararg.arg}"] if arguments.vararg else []
    passed += [f"{argument.arg}={argument.arg}" for argument in arguments.kwonlyargs]
    passed += [f"**{arguments.kwarg.arg}"] if arguments.kwarg else []
    return ", ".join(passed)


def body(method, returns):
    value = f"self._inner.{method.name}"
    if not method.decorator_list:
        value += f"({forwarded(method.args)})"
    if returns.startswith("AsyncIterator["):
        value = f"_loop.iterate({value})"
    elif isinstance(method, ast.AsyncFunctionDef):
        value = f"_loop.call({value})"

    if returns == "None":
        return value
    if re.fullmatch(r"Async\w+", returns):
        return f"return {plain(returns)}({value})"
    if many := re.fullmatch(r"(AsyncIterator|Sequence)\[Async(\w+)\]", returns):
        each = f"{many[2]}(each) for each in {value}"
        return f"return [{each}]" if many[1] == "Sequence" else f"return ({each})"
    return f"return {value}"


def twin(original):
    lines = [f"class {plain(original.name)}:", *docstring(original, "    ")]
    if original.name != "AsyncClient":  # the only one that a user constructs
        lines += [f"    def __init__(self, inner: {original.name}) -> None:", "        self._inner = inner"]
    for method in original.body:
        if not isinstance(method, ast.FunctionDef | ast.AsyncFunctionDef):
            continue
        returns = ast.unparse(method.returns)
        if method.name == "__init__" and original.name == "AsyncClient":
            statement = f"self._inner = AsyncClient({forwarded(method.args)})"
        elif method.name == "__aenter__":
            statement = "return self"
        elif method.name == "__repr__":
            statement = 'return repr(self._inner).replace("Async", "", 1)'
        elif method.name in SPECIAL or not method.name.startswith("_"):
            statement = body(method, returns)
        else:
            continue
        lines += [f"    @{ast.unparse(decorator)}" for decorator in method.decorator_list]
        lines += [f"    def {SPECIAL.get(method.name, method.name)}({ast.unparse(method.args)}) -> {plain(returns)}:"]
        lines += [*docstring(method, "        "), f"        {statement}"]
    return lines


def module(package):
    imports, classes = [], []
    for path in sorted(package.glob("_*.py")):
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.ClassDef) and node.name.startswith("Async"):
                imports.append(f"from .{path.stem} import {node.name}")
                classes += twin(node)
    return "\n".join([HEADER, *imports, *classes])
