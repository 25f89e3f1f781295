"""Stand-ins for a gateway: scripted HTTP answers, and a WebSocket peer that a test drives frame by frame."""

import json
import queue
import socket
import threading
from pathlib import Path

import httpx
from websockets.sync.server import serve

import berth
from berth import _frames

PATIENCE = 60
GOLDEN = json.loads((Path(__file__).parents[2] / "golden" / "frames.json").read_text(encoding="utf-8"))
SESSION = next(case["frame"]["session"] for case in GOLDEN if case["name"] == "hello")


def process(**fields):
    record = {"id": "p", "generation": 1, "status": "running", "exit_code": None, "stdout_bytes": 0, "stderr_bytes": 0}
    return {**record, "started_at": "2026-01-02T03:04:05.123456789Z", **fields}


def problem(status, code):
    return {"type": "urn:berth:error:" + code, "title": "", "status": status, "detail": "no", "code": code, "fault": ""}


def refuse(status, code, **headers):
    return httpx.Response(status, json=problem(status, code), headers=headers)


def cut_after(*chunks, **headers):
    async def body():
        for chunk in chunks:
            yield chunk
        raise httpx.ReadError("cut")

    return httpx.Response(200, content=body(), headers=headers)


def scripted(*answers, token="t", url="http://127.0.0.1:1"):
    """Returns a client whose requests get these answers in turn, and the list of those requests."""
    requests, answers = [], list(answers)

    def answer(request):
        requests.append(request)
        found = answers.pop(0)
        if isinstance(found, Exception):
            raise found
        return httpx.Response(200, json=found) if isinstance(found, dict) else found

    return berth.Client(url, token, transport=httpx.MockTransport(answer)), requests


def scripted_session(*answers, **options):
    client, requests = scripted(SESSION, *answers, **options)
    box = client.get(SESSION["id"])
    requests.clear()
    return box, requests


class Link:
    def __init__(self, connection):
        self.connection = connection
        self.token = connection.request.headers["Authorization"].removeprefix("Bearer ")

    def send(self, kind, **fields):
        self.connection.send(_frames.encode({"type": kind, "channel": 1, **fields}))

    def expect(self, kind):
        message = self.connection.recv(PATIENCE)
        frame = json.loads(message) if isinstance(message, str) else _frames.decode(message)
        assert frame["type"] == kind, frame
        return frame

    def cut(self):
        self.connection.socket.shutdown(socket.SHUT_RDWR)


class Peer:
    """Says hello on each socket, and hands it to the test."""

    def __init__(self):
        self.hello = {}
        self.refuse = lambda connection, request: None
        self.links = queue.Queue()
        self.server = serve(self.handle, "127.0.0.1", 0, process_request=lambda *both: self.refuse(*both))
        self.url = f"http://127.0.0.1:{self.server.socket.getsockname()[1]}"
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def handle(self, connection):
        link = Link(connection)
        if connection.request.path.endswith("/socket"):
            link.send("hello", channel=0, session=SESSION, **{"heartbeat": "1h", **self.hello})
        self.links.put(link)
        connection.recv_events_thread.join()

    def accept(self):
        return self.links.get(timeout=PATIENCE)
