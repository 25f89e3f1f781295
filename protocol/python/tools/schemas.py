"""Turns the schemas of openapi.yaml into dataclasses for answers and typed dictionaries for requests."""

import keyword
import textwrap

SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
FORMATS = {"date-time": "datetime", "byte": "bytes"}

# The keyword arguments of the SDK's methods: a request, less the fields that a method takes in its own way.
OPTIONS = {
    "CreateOptions": ("CreateRequest", []),
    "UpdateOptions": ("UpdateRequest", []),
    "ProcessOptions": ("ProcessRequest", ["command", "argv"]),
    "CodeOptions": ("CodeRequest", ["code"]),
    "ForkOptions": ("ForkRequest", ["count"]),
    "TenantOptions": ("TenantSettings", []),
    "RecipeOptions": ("Recipe", ["isolation"]),
}
OTHER_PARAMS = ["RegistryCredentials"]

# An absent list is an empty one, except in these, or of these.
ABSENT_IS_NOT_EMPTY = {"FilePolicy", "AllowList", "Isolation"}

# The fields of requests that are paths in the guest, or lists of them.
PATHS = {"cwd", "path", "workdir", "to", "writable", "exportable"}

MODELS = '''"""What the API answers with. A field that the server left out is None, False or empty."""
from __future__ import annotations
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal
from .results import CellResult
'''

PARAMS = '''"""What the API takes. A duration is a timedelta, a number of seconds or text such as "1h30m"."""
from __future__ import annotations
import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Literal
from typing_extensions import Required, TypedDict
from . import models

Duration = timedelta | float | str
Path = str | os.PathLike[str]
Command = str | Sequence[Path]
'''


def attribute(name):
    return name + "_" if keyword.iskeyword(name) else name


def docstring(schema):
    if "description" not in schema:
        return []
    text = textwrap.fill(schema["description"], 108, subsequent_indent="    ")
    return [f'    """{text}\n    """']


def target(schema):
    return schema.get("$ref", "").rpartition("/")[2]


class Types:
    def __init__(self, schemas):
        self.schemas = schemas
        requests = [name for name in schemas if name.endswith("Request")]
        self.answers = self.reachable(set(schemas) - self.reachable(requests))

    def reachable(self, names):
        """Returns these schemas and all that they refer to."""
        found, todo = set(names), [self.schemas[name] for name in names]
        while todo:
            node = todo.pop()
            if isinstance(node, list):
                todo += node
            elif isinstance(node, dict):
                todo += node.values()
                if (name := target(node)) and name not in found:
                    found.add(name)
                    todo.append(self.schemas[name])
        return found

    def hint(self, schema, request):
        if schema.get("nullable"):
            return self.hint({**schema, "nullable": False}, request) + " | None"
        if name := target(schema):
            return self.named_hint(name, request)
        if "oneOf" in schema:
            return " | ".join(self.hint(choice, request) for choice in schema["oneOf"])
        if "enum" in schema:
            return f"Literal{schema['enum']}"
        if schema["type"] == "array":
            return f"{'Sequence' if request else 'list'}[{self.hint(schema['items'], request)}]"
        if schema["type"] == "object":
            return f"{'Mapping' if request else 'dict'}[str, {self.hint(schema['additionalProperties'], request)}]"
        return FORMATS.get(schema.get("format"), SCALARS[schema["type"]])

    def named_hint(self, name, request):
        schema = self.schemas[name]
        if name == "Duration":
            return name if request else "timedelta"
        if name == "CellResult":
            return name
        if "enum" in schema:
            return f"models.{name}" if request else name
        if "properties" in schema:
            return f"{name} | models.{name}" if request and name in self.answers else name
        return self.hint(schema, request)

    def default(self, owner, schema):
        """Returns the end of the declaration of a field that may be absent."""
        kind = self.schemas.get(target(schema), schema)
        if kind.get("type") == "boolean":
            return " = False"
        if kind.get("type") == "array" and not {owner, target(schema), target(kind["items"])} & ABSENT_IS_NOT_EMPTY:
            return " = field(default_factory=list)"
        if isinstance(kind.get("additionalProperties"), dict):
            return " = field(default_factory=dict)"
        return " | None = None"

    def models(self):
        lines = [MODELS]
        lines += [f"{name} = Literal{schema['enum']}" for name, schema in self.schemas.items() if "enum" in schema]
        for name, schema in self.schemas.items():
            if name not in self.answers or "properties" not in schema:
                continue
            lines += ["@dataclass(frozen=True, kw_only=True)", f"class {name}:", *docstring(schema)]
            for key, field in schema["properties"].items():
                default = "" if key in schema.get("required", []) else self.default(name, field)
                lines += [f"    {attribute(key)}: {self.hint(field, False)}{default}", *docstring(field)]
        return "\n".join(lines)

    def params(self):
        sources = [source for source, _ in OPTIONS.values()]
        parts = self.reachable(sources + OTHER_PARAMS) - set(sources)
        classes = {name: (name, []) for name in self.schemas if name in parts and "properties" in self.schemas[name]}
        lines = [PARAMS]
        for name, (source, left_out) in (classes | OPTIONS).items():
            schema = self.schemas[source]
            lines += [f"class {name}(TypedDict, total=False):", *docstring(schema)]
            for key, field in schema["properties"].items():
                if key not in left_out:
                    hint = self.hint(field, True)
                    hint = hint.replace("str", "Path") if key in PATHS else hint
                    hint = f"Required[{hint}]" if key in schema.get("required", []) else hint
                    lines += [f"    {attribute(key)}: {hint}", *docstring(field)]
        return "\n".join(lines)
