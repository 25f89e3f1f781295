"""The app that the tests of previews run in a guest, on localhost only: HTTP on 8000 and 8002, and bytes on 8001."""

import base64
import hashlib
import socketserver
import threading

PAGE = b'<!doctype html><link rel="icon" href="data:,"><title>App</title><script type="module" src="/app.js"></script><body>'

SCRIPT = b"""
const head = await (await fetch("/mirror", { method: "POST", body: "sent" })).text();
const socket = new WebSocket(`ws://${location.host}/socket`);
socket.onmessage = ({ data }) => {
  const report = document.body.appendChild(document.createElement("pre"));
  report.textContent = JSON.stringify({ head, greeting: data, address: location.href, referrer: document.referrer, cookies: document.cookie });
};
"""


class App(socketserver.StreamRequestHandler):
    def handle(self):
        while head := b"".join(iter(lambda: self.rfile.readline().lstrip(), b"")):
            first, *lines = head.decode().splitlines()
            headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
            body = self.rfile.read(int(headers.get("content-length", 0)))
            match first.split()[1].split("?")[0]:
                case "/":
                    self.answer("200 OK\r\nContent-Type: text/html\r\nSet-Cookie: app=1; Domain=localhost", PAGE)
                case "/app.js":
                    self.answer("200 OK\r\nContent-Type: text/javascript", SCRIPT)
                case "/moved":
                    self.answer("302 Found\r\nLocation: http://localhost:8000/mirror", b"")
                case "/socket":
                    return self.greet(headers["sec-websocket-key"])
                case _:
                    self.answer("200 OK\r\nContent-Type: text/plain", head + body)

    def answer(self, head, body):
        self.wfile.write(f"HTTP/1.1 {head}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)

    def greet(self, key):
        accept = base64.b64encode(hashlib.sha1(key.encode() + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest())
        self.wfile.write(b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: " + accept + b"\r\n\r\n")
        self.wfile.write(b"\x81\x05hello")
        self.rfile.read(1)


class Shout(socketserver.StreamRequestHandler):
    """Answers only once the client has stopped sending."""

    def handle(self):
        self.wfile.write(self.rfile.read().upper())


for port, handler in (8000, App), (8001, Shout), (8002, App):
    threading.Thread(target=socketserver.ThreadingTCPServer(("127.0.0.1", port), handler).serve_forever, args=[60]).start()
print("listening", flush=True)
threading.Event().wait()
