"""Runs cells on an IPython kernel. The kernel has the main thread, and its one Jupyter client another.

kernels.go describes what passes between this program and the agent.
"""

from __future__ import annotations

import sys

if "" in sys.path:
    sys.path.remove("")  # a user's json.py must not be ours; IPython puts the folder back, behind the library

import asyncio
import contextlib
import datetime
import functools
import importlib
import importlib.util
import io
import json
import math
import os
import random
import re
import shutil
import signal
import site
import subprocess
import tempfile
import threading
import traceback
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any, TypedDict

REQUESTS_FD, MESSAGES_FD = 4, 5
BUILT_IN_JUPYTER = "/usr/local/lib/berth/jupyter"
INLINE_BACKEND = "module://matplotlib_inline.backend_inline"
TABLE = "application/vnd.berth.table+json"
CHART = "e2b/chart"
MAX_TABLE_VALUES = 100_000
MAX_JSON_CHARACTERS = 1 << 20
ERROR_END_CHARACTERS = 50_000
# Some agent frameworks send their answer, which may be a picture, as an exception's value.
VALUE_END_CHARACTERS = 600_000
# A cell's reply and its last message come on different sockets. This long after one, the other is not waited for.
STRAGGLER_MILLISECONDS = 2000
COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class Request(TypedDict, total=False):
    code: str
    count: int
    env: dict[str, str | None]
    own_env: dict[str, str]
    move_to: str


def send(kind: str, value: object) -> None:
    data = json.dumps(value, separators=(",", ":"), default=str).encode()
    with open(MESSAGES_FD, "wb", closefd=False) as messages:
        messages.write(b"%s %d\n%s" % (kind.encode(), len(data), data))


def flush_streams() -> None:
    for stream in sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__:
        with contextlib.suppress(Exception):  # a cell may have closed or replaced it
            if stream is not None:
                stream.flush()


def reopen_streams() -> None:
    """Replaces a stream that a cell has closed. ipykernel answers nothing while it cannot flush them."""
    for descriptor, name in (1, "stdout"), (2, "stderr"):
        if getattr(getattr(sys, name), "closed", False):
            setattr(sys, name, os.fdopen(descriptor, "w", buffering=1, errors="backslashreplace", closefd=False))


@contextlib.contextmanager
def cancel_on_interrupt(shell: Any, cell: asyncio.Future[Any]) -> Iterator[None]:
    """Stops a cell that awaits. ipykernel's own way neither wakes an idle loop nor ends code that blocks it."""

    def interrupt(_: int, frame: FrameType | None) -> None:
        cell.get_loop().call_soon_threadsafe(cell.cancel)
        # Raised in IPython's own code, as while that writes a traceback, it would lose the cell's reply.
        if frame and any(caller.f_globals is shell.user_global_ns for caller, _ in traceback.walk_stack(frame)):
            raise asyncio.CancelledError

    before = signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def set_variables(values: dict[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextlib.contextmanager
def variables(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        set_variables(before)


def reseed() -> None:
    """Parts a spare kernel from its copies in the other sessions of its template."""
    random.seed()
    vars(tempfile)["_name_sequence"] = None
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if ssl := sys.modules.get("ssl"):
        ssl.RAND_add(os.urandom(32), 32.0)


def plain(value: Any) -> object:
    """Returns one value of a DataFrame as JSON can have it."""
    pandas = sys.modules["pandas"]
    if pandas.api.types.is_scalar(value) and pandas.isna(value):
        return None
    if isinstance(value, (datetime.date, datetime.time, pandas.Timedelta)):
        return value.isoformat()
    if isinstance(value, sys.modules["numpy"].generic):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    return value if isinstance(value, (bool, int, str)) else str(value)


def as_table(value: Any) -> object:
    """Returns as much of a DataFrame as leaves room for other results, or None if not even its columns do."""
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(value, pandas.DataFrame):
        return None
    columns = [str(column) for column in value.columns]
    room = MAX_JSON_CHARACTERS - len(json.dumps(columns))
    if room < 0:
        return None
    index, rows = [], []
    head = value.iloc[: MAX_TABLE_VALUES // max(1, len(columns))]
    for items in head.itertuples(name=None):
        line = [plain(item) for item in items]
        room -= len(json.dumps(line))
        if room < 0:
            break
        index.append(line[0])
        rows.append(line[1:])
    return {"columns": columns, "index": index, "rows": rows, "total_rows": len(value)}


def as_json(value: object) -> object:
    """Returns a copy of a small dict or list that JSON can have whole, or else None."""
    if type(value) not in (dict, list):
        return None
    text = io.StringIO()
    try:
        for piece in json.JSONEncoder(allow_nan=False).iterencode(value):
            text.write(piece)
            if text.tell() > MAX_JSON_CHARACTERS:
                return None
    except (TypeError, ValueError, RecursionError):
        return None
    return json.loads(text.getvalue())


def as_chart(value: object) -> object:
    """Returns a figure's data for E2B's SDKs, if their package for that is installed and can read it."""
    figure = sys.modules.get("matplotlib.figure")
    if figure is None or not isinstance(value, figure.Figure):
        return None
    with contextlib.suppress(Exception):
        return importlib.import_module("e2b_charts").chart_figure_to_dict(value) or None
    return None


def add_formats(shell: Any) -> None:
    from IPython.core.formatters import BaseFormatter

    class TableFormatter(BaseFormatter):  # type: ignore[misc]
        format_type = TABLE

        def __call__(self, value: object) -> object:
            return as_table(value)

    class ChartFormatter(BaseFormatter):  # type: ignore[misc]
        format_type = CHART

        def __call__(self, value: object) -> object:
            return as_chart(value)

    formatter = shell.display_formatter
    formatter.formatters[CHART] = ChartFormatter(parent=formatter)
    formatter.formatters[TABLE] = TableFormatter(parent=formatter)
    for kind in dict, list:
        formatter.formatters["application/json"].for_type(kind, as_json)


class InlineCharts:
    """Chooses matplotlib's backend as that is imported. MPLBACKEND would also reach the programs that a cell runs."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "matplotlib":
            return None
        sys.meta_path.remove(self)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            sys.meta_path.insert(0, self)
        if spec is not None and spec.loader is not None:
            vars(spec.loader)["exec_module"] = functools.partial(self.load, spec.loader.exec_module)
        return spec

    @staticmethod
    def load(execute: Any, module: ModuleType) -> None:
        # Where the home folder is read-only, it would warn about that.
        if not os.access(os.path.expanduser("~"), os.W_OK):
            os.environ.setdefault("MPLCONFIGDIR", os.path.join(tempfile.gettempdir(), f"matplotlib-{os.getuid()}"))
        execute(module)
        if not os.environ.get("MPLBACKEND"):
            module.rcParams["backend"] = INLINE_BACKEND


def run_command(shell: Any, command: str) -> None:
    """Runs a line that starts with "!" on the cell's own streams. IPython would merge them in a terminal."""
    flush_streams()
    shell.user_ns["_exit_code"] = subprocess.call(
        shell.var_expand(command, depth=1), shell=True, executable=shutil.which("bash")
    )
    importlib.invalidate_caches()


def print_displays(shell: Any) -> None:
    """Is for a forked child, which must not touch its parent's sockets."""
    shell.display_pub.publish = lambda data, *_, **__: print(data.get("text/plain", ""))


def make_kernel(folder: str) -> Any:
    from ipykernel import kernelapp
    from traitlets.config import Config

    # Its pipe is a TCP port, which would show among the session's. Forked children print to the real streams.
    thread = kernelapp.IOPubThread
    kernelapp.IOPubThread = lambda socket, **options: thread(socket, **{**options, "pipe": False})
    config = Config()
    config.HistoryManager.enabled = False
    config.InteractiveShell.colors = "nocolor"
    config.Kernel._execute_sleep = 0.0
    environment = dict(os.environ)
    with variables({"IPYTHONDIR": folder}), contextlib.redirect_stdout(io.StringIO()):
        app = kernelapp.IPKernelApp.instance(
            config=config,
            transport="ipc",
            ip=os.path.join(folder, "socket"),
            connection_file=os.path.join(folder, "connection.json"),
            outstream_class=None,
            log_level="CRITICAL",
            parent_handle=0,
        )
        app.initialize([])
    # It has set some that would choose a backend and force colours in the programs that a cell runs.
    set_variables({name: environment.get(name) for name in os.environ})
    shell = app.shell
    shell.system = functools.partial(run_command, shell)
    shell.events.register("post_execute", reopen_streams)
    app.kernel._cancel_on_sigint = functools.partial(cancel_on_interrupt, shell)
    add_formats(shell)
    sys.meta_path.insert(0, InlineCharts())
    os.register_at_fork(after_in_child=functools.partial(print_displays, shell))
    return app


def shorten(text: str, end: int = ERROR_END_CHARACTERS) -> str:
    """Keeps far more of each end than the host does, which must see a secret whole to mask it."""
    return text if len(text) <= 2 * end else text[:end] + text[-end:]


def error_of(reply: dict[str, Any]) -> dict[str, str] | None:
    if reply.get("status") == "ok":
        return None
    lines = "\n".join(reply.get("traceback") or [])
    return {
        "name": shorten(reply.get("ename", "Error")),
        "value": shorten(reply.get("evalue", "the kernel did not say how the cell ended"), VALUE_END_CHARACTERS),
        "traceback": shorten(COLOUR.sub("", lines).lstrip("-\n")),
    }


class Client:
    def __init__(self, app: Any) -> None:
        import zmq
        from jupyter_client.blocking.client import BlockingKernelClient

        self.shell = app.shell
        self.jupyter = BlockingKernelClient()
        self.jupyter.load_connection_file(app.abs_connection_file)
        self.jupyter.context.setsockopt(zmq.RCVHWM, 0)  # or a burst of displays would lose some
        self.jupyter.start_channels(stdin=False, hb=False, control=False)
        self.channels = {
            channel.socket: channel for channel in (self.jupyter.iopub_channel, self.jupyter.shell_channel)
        }
        self.poller = zmq.Poller()
        for socket in self.channels:
            self.poller.register(socket, zmq.POLLIN)

    def wait_until_ready(self) -> None:
        """What is published before the subscription has arrived is lost, so this asks until something comes."""
        self.jupyter.kernel_info()
        while not self.jupyter.iopub_channel.socket.poll(50):
            self.jupyter.kernel_info()
        self.execute("", 0)

    def run(self, request: Request) -> None:
        set_variables(request["env"])
        if "move_to" in request:
            os.chdir(request["move_to"])
            reseed()
        importlib.invalidate_caches()
        with variables(request.get("own_env", {})):
            reply = self.execute(request["code"], request["count"])
        flush_streams()
        if self.shell.exit_now:
            os._exit(0)
        send("end", error_of(reply))

    def execute(self, code: str, count: int) -> dict[str, Any]:
        """Passes on what the cell shows, and returns the kernel's reply."""
        if count:
            self.shell.execution_count = count
        cell = self.jupyter.execute(code, store_history=count > 0, allow_stdin=False, stop_on_error=False)
        reply: dict[str, Any] = {}
        shown_error: dict[str, Any] = {}
        idle = False
        while not (reply and idle):
            ready = self.poller.poll(STRAGGLER_MILLISECONDS if reply or idle else None)
            if not ready:
                break
            for socket, _ in ready:
                message = self.channels[socket].get_msg()
                if message["parent_header"].get("msg_id") != cell:
                    continue
                kind, content = message["msg_type"], message["content"]
                if kind == "execute_reply":
                    reply = content
                elif kind == "status":
                    idle = content["execution_state"] == "idle"
                elif kind == "error":
                    shown_error = content
                elif count:
                    self.show(kind, content)
        if reply.get("ename", "NoneType") == "NoneType":  # as when it is the showing of a value that fails
            reply = {**reply, **shown_error}
        for page in reply.get("payload", []):  # as from `print?`
            if page.get("source") == "page":
                send("result", {"text/plain": COLOUR.sub("", page["data"]["text/plain"])})
        return reply

    @staticmethod
    def show(kind: str, content: dict[str, Any]) -> None:
        if kind in ("execute_result", "display_data", "update_display_data") and content["data"]:
            flush_streams()
            send("result", {**content["data"], "main": True} if kind == "execute_result" else content["data"])


def serve(app: Any, folder: str) -> None:
    try:
        client = Client(app)
        client.wait_until_ready()
        shutil.rmtree(folder, ignore_errors=True)
        send("ready", None)
        with open(REQUESTS_FD, "rb") as requests:
            for line in requests:
                client.run(json.loads(line))
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def main() -> None:
    for descriptor in REQUESTS_FD, MESSAGES_FD:
        os.set_inheritable(descriptor, False)
    sys.argv = [""]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    # Python passes over a user's own packages unless their folder exists as it starts.
    if site.ENABLE_USER_SITE and site.getusersitepackages() not in sys.path:
        first = next((i for i, path in enumerate(sys.path) if path.endswith("-packages")), len(sys.path))
        sys.path.insert(first, site.getusersitepackages())
    sys.path.append(BUILT_IN_JUPYTER)
    try:
        importlib.import_module("ipykernel.kernelapp")
    except (ImportError, SyntaxError) as error:
        send("unavailable", f"Python cells need ipykernel ({error}); install it with `pip install ipykernel`")
        return
    folder = tempfile.mkdtemp(prefix="berth-kernel-")
    app = make_kernel(folder)
    threading.Thread(target=serve, args=(app, folder), name="berth-client", daemon=True).start()
    app.start()
    os._exit(0)


if __name__ == "__main__":
    main()
