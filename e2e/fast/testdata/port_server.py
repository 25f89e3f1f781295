"""A guest's web server on port 8000, and on 8001 a server that never closes its end."""

import base64
import gzip
import hashlib
import os
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.headers["Upgrade"]:
            return self.switch()
        if self.path == "/moved":
            return self.answer(b"", 302, Location="http://localhost:8000/here?a=1")
        while self.path == "/slow" and not os.path.exists("/tmp/go"):
            time.sleep(0.2)
        sent = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
        extra = [self.headers[name] or "" for name in ("Authorization", "Cookie")]
        text = " ".join(filter(None, [self.command, self.path, sent, *extra])).encode()
        if "gzip" in (self.headers["Accept-Encoding"] or ""):
            return self.answer(gzip.compress(text), Content_Encoding="gzip", Set_Cookie="guest=1")
        self.answer(text)

    do_POST = do_GET

    def answer(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in {**headers, "Content_Length": len(body)}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def switch(self):
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        self.answer(b"", 101, Upgrade="websocket", Connection="Upgrade", Sec_WebSocket_Accept=accept)
        while True:
            self.wfile.write(b"\x89\x00")  # a ping
            time.sleep(1.2)

    def log_message(self, *_):
        pass


web = ThreadingTCPServer(("127.0.0.1", 8000), Handler)
threading.Thread(target=web.serve_forever).start()
listener = socket.create_server(("127.0.0.1", 8001), backlog=512)
print("listening", flush=True)
kept = []
while True:
    kept.append(listener.accept()[0])
    kept[-1].sendall(b"!")
