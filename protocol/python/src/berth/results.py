"""What a cell of code shows."""

import base64
from typing import Any, TypedDict


class Table(TypedDict):
    """The first rows of a DataFrame. A missing value is None, and a time is in ISO 8601."""

    columns: list[str]
    index: list[Any]
    rows: list[list[Any]]
    total_rows: int


class CellResult(dict[str, Any]):
    """One thing that a cell showed, by MIME type. A property is None unless it has that type."""

    @property
    def main(self) -> bool:
        """Whether it is the value of the cell's last expression, and not a display."""
        return self.get("main") is True

    @property
    def text(self) -> str | None:
        return self.get("text/plain")

    @property
    def html(self) -> str | None:
        return self.get("text/html")

    @property
    def json(self) -> Any:
        return self.get("application/json")

    @property
    def table(self) -> Table | None:
        return self.get("application/vnd.berth.table+json")

    @property
    def png(self) -> bytes | None:
        return self.decoded("image/png")

    def decoded(self, mime: str) -> bytes | None:
        """Returns the bytes of a type that travels as base64, such as image/jpeg or application/pdf."""
        return base64.b64decode(self[mime]) if mime in self else None
