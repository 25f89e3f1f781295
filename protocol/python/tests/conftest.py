import asyncio
import types

import pytest

import generate
from berth import _retry


@pytest.fixture(scope="session")
def spec():
    return generate.load_spec()


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """Records each back-off in place of waiting it out."""
    asked = []

    async def sleep(seconds):
        asked.append(seconds)
        await asyncio.sleep(0)

    monkeypatch.setattr(_retry, "asyncio", types.SimpleNamespace(sleep=sleep))
    return asked
