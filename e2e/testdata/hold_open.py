"""Opens one of many things that a kernel keeps, waits for a line, and uses them all."""

import fcntl
import mmap
import os
import select
import socket
import sys


def connected(family, address):
    server = socket.socket(family)
    server.bind(address)
    server.listen()
    near = socket.socket(family)
    near.connect(server.getsockname())
    far, _ = server.accept()
    near.sendall(b"unread ")
    return server, near, far


streams = {
    "tcp": connected(socket.AF_INET, ("127.0.0.1", 0)),
    "tcp6": connected(socket.AF_INET6, ("::1", 0)),
    "unix": connected(socket.AF_UNIX, "/tmp/held.sock"),
}
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.bind(("127.0.0.1", 0))
poller = select.epoll()
poller.register(udp, select.EPOLLIN)
deleted = open("deleted", "w+b", buffering=0)
deleted.write(b"mapped")
mapped = mmap.mmap(deleted.fileno(), 0)
os.remove("deleted")
lock = open("lock", "w")
fcntl.flock(lock, fcntl.LOCK_EX)

print("ready", flush=True)
sys.stdin.readline()

for name, (server, near, far) in streams.items():
    near.sendall(b"later")
    socket.socket(server.family).connect(server.getsockname())
    server.accept()
    print(name, far.recv(12, socket.MSG_WAITALL).decode())
udp.sendto(b"polled", udp.getsockname())
poller.poll()
print("udp", udp.recv(6).decode())
mapped[:1] = b"M"
print("deleted", os.pread(deleted.fileno(), 6, 0).decode())
