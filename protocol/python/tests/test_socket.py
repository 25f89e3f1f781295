import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import berth
from berth import _link
from berth._channel import Unread
from fakes import PATIENCE, SESSION, Peer, problem, process, scripted_session

PTY = {"cols": 80, "rows": 24}


@pytest.fixture
def peer():
    peer = Peer()
    yield peer
    peer.server.shutdown()


@pytest.fixture
def connect(peer):
    sockets = []

    def connect(*answers, **options):
        sockets.append(scripted_session(*answers, url=peer.url, **options)[0].connect())
        return sockets[-1], peer.accept()

    yield connect
    for socket in sockets:
        socket.close()


def meanwhile(call, *arguments, **options):
    pool = ThreadPoolExecutor(1)
    future = pool.submit(call, *arguments, **options)
    pool.shutdown(wait=False)
    return lambda: future.result(PATIENCE)


def started(socket, link, record=None, **options):
    attachment = meanwhile(socket.start, "cat", id="p", **options)
    frame = link.expect("start")
    link.send("attached", process=record or process())
    return attachment(), frame


def test_input_and_output_go_once_across_a_cut(peer, connect):
    socket, link = connect()
    assert link.connection.request.path == f"/v1/sessions/{SESSION['id']}/socket"
    cat, start = started(socket, link)
    cat.write("abcdef")
    cat.close_input()
    assert link.expect("input")["data"] == b"abcdef"
    link.expect("close_input")
    link.send("ack", offset=2)
    link.send("stdout", offset=0, data=b"ab")
    assert cat.receive(PATIENCE) == berth.Output("stdout", 0, b"ab")
    link.cut()

    link = peer.accept()
    attach = link.expect("attach")
    assert (attach["writer"], attach["from"]) == (start["writer"], {"generation": 1, "stdout": 2, "stderr": 0})
    link.send("attached", process=process(), offset=4)
    assert link.expect("input") == {"type": "input", "channel": 1, "offset": 4, "data": b"ef"}
    link.expect("close_input")
    link.send("stdout", offset=2, data=b"cdef")
    link.send("exit", process=process(status="exited", exit_code=0))
    assert list(cat) == [berth.Output("stdout", 2, b"cdef"), berth.Exit(cat.process)]
    assert (cat.process.exit_code, socket.reconnects) == (0, 1)
    with pytest.raises(berth.ConflictError, match="process_ended"):
        cat.write("late")


def test_an_unanswered_start_is_sent_again_for_the_same_generation(peer, connect):
    socket, link = connect()
    attachment = meanwhile(socket.start, "true")
    first = link.expect("start")["request"]
    link.cut()
    link = peer.accept()
    assert link.expect("start")["request"] == {**first, "generation": 1}
    link.send("error", closed=True, problem=problem(409, "generation_changed"))
    with pytest.raises(berth.ConflictError, match="generation_changed"):
        attachment()


def test_nothing_is_typed_into_another_generation(peer, connect):
    socket, link = connect()
    shell, _ = started(socket, link, process(pty=PTY), screen=True)
    shell.write("rm x\r")
    link.cut()
    link = peer.accept()
    assert "from" not in link.expect("attach")  # the screen is still due
    link.send("attached", process=process(pty=PTY, generation=2))
    link.expect("detach")
    with pytest.raises(berth.ConflictError, match="generation_changed"):
        shell.receive(PATIENCE)


def test_credit_follows_the_reader(connect):
    socket, link = connect()
    cat, start = started(socket, link, window=8)
    assert start["credit"] == 8
    with pytest.raises(TimeoutError):
        cat.receive(0)
    link.send("stdout", offset=0, data=b"12345")
    link.send("stderr", offset=0, data=b"678")
    cat.receive(PATIENCE)
    assert link.expect("credit")["credit"] == 5
    link.send("stdout", offset=5, data=b"123456")
    link.connection.recv_events_thread.join(PATIENCE)
    assert cat.receive(PATIENCE).data == b"678"
    with pytest.raises(berth.ProtocolError, match="credit of 5"):
        cat.receive(PATIENCE)


def test_input_waits_for_acknowledgements_and_a_signal_overtakes_it(connect):
    socket, link = connect()
    cat, _ = started(socket, link)
    written = meanwhile(cat.write, bytes((128 << 10) + 1))
    assert [len(link.expect("input")["data"]) for _ in range(2)] == [64 << 10] * 2
    signaled = meanwhile(cat.signal, "INT")
    link.expect("signal")
    link.send("signaled", signal="INT")
    signaled()
    link.send("ack", offset=1)
    assert link.expect("input")["offset"] == 128 << 10
    written()


def test_a_signal_is_not_sent_twice(peer, connect):
    socket, link = connect()
    shell, _ = started(socket, link, process(pty=PTY))
    signaled = meanwhile(shell.signal, "INT")
    link.expect("signal")
    link.cut()
    with pytest.raises(berth.UnavailableError, match="interrupted"):
        signaled()
    link = peer.accept()
    link.expect("attach")
    link.send("attached", process=process(pty=PTY))
    shell.resize(100, 30)
    assert link.expect("resize")["size"] == {"cols": 100, "rows": 30}


@pytest.mark.parametrize(
    ("code", "reason"),
    [(1001, ""), (4408, "heartbeat_timeout"), (4429, "socket_quota"), (4502, "unavailable"), (4503, "shutting_down")],
)
def test_close_codes_that_are_retried(peer, connect, code, reason):
    socket, link = connect()
    started(socket, link)
    link.connection.close(code, reason)
    peer.accept().expect("attach")


@pytest.mark.parametrize(
    ("code", "reason", "error"),
    [
        (1009, "", berth.ProtocolError),
        (4400, "invalid_frame", berth.InvalidRequestError),
        (4401, "token_expired", berth.AuthenticationError),
        (4402, "token_revoked", berth.AuthenticationError),
        (4409, "generation_changed", berth.ConflictError),
        (4410, "session_deleted", berth.GoneError),
        (4500, "session_crashed", berth.ConflictError),
        (4501, "snapshot_damaged", berth.PlatformError),
    ],
)
def test_close_codes_that_are_final(connect, code, reason, error):
    socket, link = connect()
    cat, _ = started(socket, link)
    link.connection.close(code, reason)
    with pytest.raises(error, match=reason or "1009"):
        cat.receive(PATIENCE)
    with pytest.raises(error):
        socket.start("true")


def test_silence_is_taken_for_a_cut(peer, connect):
    peer.hello = {"heartbeat": "10ms"}
    _, first = connect()
    assert peer.accept() is not first


def test_a_token_is_renewed_before_it_lapses_and_after(peer, connect, monkeypatch):
    peer.hello = {"expires_at": "1970-01-01T00:00:00.2Z"}
    monkeypatch.setattr(_link, "time", SimpleNamespace(time=lambda: 0, monotonic=time.monotonic))
    numbers = itertools.count()
    _, link = connect(token=lambda: f"t{next(numbers)}")
    assert (link.token, link.expect("token")["token"]) == ("t0", "t1")
    link.connection.close(4401, "token_expired")
    assert peer.accept().token not in ("t0", "t1")


def test_a_redirect_is_not_followed(peer):
    paths = []

    def redirect(connection, request):
        paths.append(request.path)
        response = connection.respond(307, "")
        response.headers["Location"] = "/elsewhere"
        return response

    peer.refuse = redirect
    with pytest.raises(berth.InvalidRequestError, match="307"):
        scripted_session(url=peer.url)[0].connect()
    assert len(paths) == 1


@pytest.mark.parametrize("options", [{"timeout": -1}, {"timeout": "soon"}, {"cwd": "a" * 300_000}, {"window": 0}])
def test_a_bad_start_does_not_reach_the_socket(connect, options):
    socket, link = connect()
    with pytest.raises(berth.InvalidRequestError):
        socket.start("true", **options)
    assert started(socket, link)[1]["channel"] == 1


def test_closing_sends_what_is_due(connect):
    socket, link = connect()
    cat, _ = started(socket, link)
    cat.write("bye")
    socket.close()
    assert link.expect("input")["data"] == b"bye"
    with pytest.raises(berth.ClosedError):
        cat.receive()


def test_a_watch_reports_a_gap_as_overflow(connect):
    socket, link = connect()
    watching = meanwhile(socket.watch, "src")
    link.expect("start")
    link.send("attached", process=process())
    link.send("stdout", offset=0, data=b'{"op":"ready","path":""}\n{"op":')
    link.send("gap", stream="stdout", offset=100, missed=69)
    link.send("stdout", offset=100, data=b'"}\n{"op":"write","path":"a"}\n')
    assert [change.op for change in itertools.islice(watching(), 2)] == ["overflow", "write"]


def test_a_port_is_half_closed_and_skips_heartbeats(peer):
    with scripted_session(url=peer.url)[0].open_port(80) as port:
        connection = peer.accept().connection
        assert connection.request.path == f"/v1/sessions/{SESSION['id']}/ports/80"
        port.write(b"ping")
        port.close_write()
        assert [connection.recv(PATIENCE), connection.recv(PATIENCE)] == [b"ping", b""]
        for message in "", b"pong", b"":
            connection.send(message)
        assert [port.read(), port.read()] == [b"pong", b""]


def test_events_that_cost_no_credit_do_not_pile_up():
    unread = Unread()
    for n in range(1, 50):
        size = berth.Resized(berth.models.Size(cols=n, rows=1))
        for event in berth.Gap("stdout", n, 1), size, berth.Screen(n, b""):
            unread.push(event)
    assert list(unread.events) == [berth.Gap("stdout", 49, 49), size, berth.Screen(49, b"")]
