"""The guest's end of long connections, on localhost only: endless HTTP on 8000, an echo on 8001, a relay on 8002."""

import itertools
import os
import socket
import threading
import time


def numbered_lines(client):
    client.recv(65536)
    client.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nTransfer-Encoding: chunked\r\n\r\n")
    for first in itertools.count(100_000_000, 100):
        lines = b"".join(b"%d\n" % n for n in range(first, first + 100))
        client.sendall(b"%x\r\n%s\r\n" % (len(lines), lines))
        time.sleep(0.05)


def copy(source, target):
    while data := source.recv(65536):
        target.sendall(data)


def echo(client):
    with client:
        copy(client, client)


def relay(client):
    with client:
        greeter = socket.create_connection(("web.berth.test", os.environ["GREETER"]))
        greeter.recv(len("welcome\n"), socket.MSG_WAITALL)
        threading.Thread(target=copy, args=[client, greeter]).start()
        copy(greeter, client)


def serve(listener, handler):
    while True:
        threading.Thread(target=handler, args=[listener.accept()[0]]).start()


for port, handler in (8000, numbered_lines), (8001, echo), (8002, relay):
    threading.Thread(target=serve, args=[socket.create_server(("127.0.0.1", port)), handler]).start()
print("listening", flush=True)
threading.Event().wait()
