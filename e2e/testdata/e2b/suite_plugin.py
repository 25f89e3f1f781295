"""A pytest plugin under which E2B's own tests run: it chooses them, and keeps them on this computer."""

import inspect
import os
import re
import socket

import pytest

LEFT_OUT = re.compile(os.environ["BERTH_E2B_LEFT_OUT"])
look_up = socket.getaddrinfo


def look_up_loopback(host, *args, **kwargs):
    """Takes every name under localhost for this computer, as browsers do, and knows no other."""
    name = host.decode() if isinstance(host, bytes) else host or "localhost"
    if name not in ("127.0.0.1", "localhost") and not name.endswith(".localhost"):
        raise socket.gaierror(socket.EAI_NONAME, f"{name} is not this computer")
    return look_up("127.0.0.1", *args, **kwargs)


socket.getaddrinfo = look_up_loopback


def pytest_collection_modifyitems(items):
    blocking = [item for item in items if not inspect.iscoroutinefunction(item.obj)]
    items[:] = [item for item in blocking if not LEFT_OUT.search(item.nodeid)]


@pytest.hookimpl(trylast=True)
def pytest_runtest_logreport(report):
    """Writes a line for each stage of each test: its outcome, and the test's name."""
    with open(os.environ["BERTH_E2B_REPORT"], "a") as lines:
        print(report.outcome, report.nodeid, file=lines)
