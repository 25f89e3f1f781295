"""The token that a client sends, and how it gets the next."""

import asyncio
import re

from ._callback import TokenSource, call_back
from .errors import AuthenticationError, TransportError, refusal


def trim(text: str) -> str:
    return text.strip(" \t\r\n\ufeff")


def _clean(token: str) -> str:
    if not (token := trim(token)):
        raise refusal(401, "token_missing", "the token is empty; give one, or set BERTH_TOKEN")
    if not re.fullmatch(r"[!-~]+", token):
        raise refusal(401, "token_invalid", "the token has a space, a line break or another stray character inside it")
    return token


class Tokens:
    def __init__(self, token: str | TokenSource) -> None:
        self.source = None if isinstance(token, str) else token
        self.current = _clean(token) if isinstance(token, str) else ""  # empty when the source must be asked
        self._asking = asyncio.Lock()  # calls that overlap share one answer

    async def fresh(self) -> str:
        if self.source is None:
            return self.current
        try:
            token = await call_back(self.source)
        except Exception as error:
            raise TransportError(f"get a token: {error!r}") from error
        return _clean(token)

    async def headers(self) -> dict[str, str]:
        async with self._asking:
            self.current = self.current or await self.fresh()
        return {"Authorization": f"Bearer {self.current}"}

    def drop(self) -> None:
        """Has the next request ask the source, if there is one."""
        if self.source is not None:
            self.current = ""

    def drop_if_refused(self, error: Exception) -> bool:
        """Reports whether another token could mend the error and the source can give one."""
        if self.source is None or not isinstance(error, AuthenticationError) or error.code == "token_revoked":
            return False
        self.drop()
        return True
