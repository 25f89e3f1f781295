import asyncio
import email
import io
import json
from datetime import datetime, timedelta, timezone

import httpx
import pytest

import berth
from fakes import SESSION, cut_after, process, refuse, scripted, scripted_session

CUT = httpx.ReadError("cut")
RESULT = process(status="exited", exit_code=3, stdout="out", stderr="err", truncated=False, stdout_base64="/w==")
FILE = {"path": "/a", "name": "a", "type": "file", "size": 1, "mode": "644", "uid": 0, "gid": 0}
FILE["modified_at"] = "2026-01-02T03:04:05Z"


def test_settings_come_from_the_environment_as_people_save_them(monkeypatch):
    monkeypatch.setenv("BERTH_URL", " http://127.0.0.1:1/berth/\r\n")
    monkeypatch.setenv("BERTH_TOKEN", "\ufeffsecret\r\n")
    client, requests = scripted(SESSION, url=None, token=None)
    client.get("s")
    assert requests[0].url == "http://127.0.0.1:1/berth/v1/sessions/s"
    assert requests[0].headers["Authorization"] == "Bearer secret"


@pytest.mark.parametrize("url", ["", "127.0.0.1:1", "ftp://a", "http://a:b@c", "http://a?b", "http://a:port"])
def test_a_bad_url_is_refused(url):
    with pytest.raises(ValueError, match="URL"):
        scripted(url=url)


@pytest.mark.parametrize("token", ["", "a\nb"])
def test_a_bad_token_is_refused(token):
    with pytest.raises(berth.AuthenticationError):
        scripted(token=token)


@pytest.mark.parametrize("name", ["", "..", "a/pause", "a?b", "a\n"])
def test_an_id_cannot_lead_to_another_route(name):
    with pytest.raises(berth.InvalidRequestError):
        scripted()[0].get(name)


def test_values_are_native_both_ways():
    newer = {**SESSION, "state": "dreaming", "colour": "red", "files": {"writable": []}}
    client, requests = scripted(newer)
    info = client.create(ttl=timedelta(minutes=1), template=None, limits=berth.models.Limits(vcpus=1)).info
    assert json.loads(requests[0].content) == {"ttl": "60s", "limits": {"vcpus": 1}}
    assert (info.state, info.job_timeout, info.ephemeral, info.ports) == ("dreaming", timedelta(minutes=15), False, [])
    assert info.created_at == datetime(2026, 1, 2, 3, 4, 5, tzinfo=timezone.utc)
    assert (info.files.writable, info.files.exportable) == ([], None)


def test_with_deletes_only_what_it_made():
    client, requests = scripted(SESSION, SESSION, httpx.Response(204))
    with client.get("s"), pytest.raises(ZeroDivisionError), client.create():
        raise ZeroDivisionError
    assert [request.method for request in requests] == ["GET", "POST", "DELETE"]


def test_the_tries_of_a_create_share_a_key_and_heed_retry_after(waits):
    client, requests = scripted(CUT, refuse(429, "rate_limited", **{"Retry-After": "3"}), SESSION)
    assert client.create().id == SESSION["id"]
    assert len({request.headers["Idempotency-Key"] for request in requests}) == 1
    assert waits[0] < 1 < 3 <= waits[1]


@pytest.mark.parametrize(
    ("answer", "error", "tries"),
    [
        (lambda: CUT, berth.TransportError, 4),
        (lambda: httpx.Response(502, text="<html>"), berth.UnavailableError, 4),
        (lambda: refuse(404, "session_not_found"), berth.NotFoundError, 1),
        (lambda: refuse(500, "internal"), berth.PlatformError, 1),
        (lambda: refuse(401, "token_expired"), berth.AuthenticationError, 1),
        (lambda: httpx.Response(307, headers={"Location": "/elsewhere"}), berth.InvalidRequestError, 1),
        (lambda: httpx.Response(200, text="<html>"), berth.ProtocolError, 1),
        (lambda: {**SESSION, "limits": 3}, berth.ProtocolError, 1),
    ],
)
def test_failures(answer, error, tries):
    client, requests = scripted(*(answer() for _ in range(5)))
    with pytest.raises(error):
        client.get("s")
    assert len(requests) == tries


@pytest.mark.parametrize(
    "call",
    [
        lambda box: box.processes.signal("p", "INT"),
        lambda box: box.files.move("a", "b"),
        lambda box: box.files.remove("a"),
        lambda box: box.files.write("a", iter([b"gone"])),
        lambda box: box.rollback("a"),
        lambda box: box.restart(),
    ],
)
def test_what_is_not_safe_is_not_repeated(call):
    box, requests = scripted_session(CUT, CUT)
    with pytest.raises(berth.TransportError):
        call(box)
    assert len(requests) == 1


def test_a_resume_has_a_body_only_to_say_what_to_go_on_from():
    box, requests = scripted_session(SESSION, SESSION)
    box.resume()
    box.resume(from_="checkpoint")
    assert [request.content for request in requests] == [b"", b'{"from": "checkpoint"}']


@pytest.mark.parametrize("code", ["no_capacity", "host_disk_full"])
def test_a_call_that_has_queued_for_room_is_retried_only_for_other_failures(code):
    client, requests = scripted(CUT, refuse(503, code), SESSION, refuse(429, "rate_limited"))
    with pytest.raises(berth.UnavailableError):
        client.create(queue="30s")
    with pytest.raises(berth.QuotaError):
        client.get("s").resume(queue=30)
    assert len(requests) == 4


def test_a_refused_token_is_replaced_once():
    expired = [refuse(401, "token_expired") for _ in range(3)]
    client, requests = scripted(expired[0], SESSION, *expired[1:], token=iter("abc").__next__)
    client.get("s")
    with pytest.raises(berth.AuthenticationError):
        client.get("s")
    assert [request.headers["Authorization"][-1] for request in requests] == list("abbc")


def test_a_run_outlasts_many_cuts_and_starts_one_process():
    box, requests = scripted_session(*(cut_after(b"\n") for _ in range(6)), RESULT)
    with pytest.raises(berth.CommandError) as raised:
        box.run(["echo", "a b"], check=True)
    assert (raised.value.result.exit_code, raised.value.result.stdout_base64) == (3, b"\xff")
    [body] = {request.content for request in requests}
    assert json.loads(body).keys() == {"id", "argv"}


def test_large_input_goes_in_pieces_with_offsets():
    box, requests = scripted_session(httpx.Response(204), CUT, httpx.Response(204))
    box.processes.write("p", bytes((1 << 20) + 1), close=True)
    sent = [(len(each.content), each.url.params["offset"], each.url.params.get("close")) for each in requests]
    assert sent == [(1 << 20, "0", None), (1, "1048576", "true"), (1, "1048576", "true")]
    assert len({request.url.params["writer"] for request in requests}) == 1


def test_output_resumes_at_its_byte_and_generation():
    first = cut_after(b"ab", **{"Berth-Offset": "10", "Berth-Generation": "2"})
    box, requests = scripted_session(first, httpx.Response(200, content=b"c"))
    assert b"".join(box.processes.output("p", offset=None)) == b"abc"
    assert dict(requests[1].url.params) == {"stream": "stdout", "offset": "12", "generation": "2"}


def test_an_upload_is_sent_again_from_where_the_file_stood():
    box, requests = scripted_session(CUT, FILE)
    file = io.BytesIO(b"skip this")
    file.seek(5)
    box.files.write("a&b #", file)
    assert [(each.content, each.headers["Content-Length"]) for each in requests] == [(b"this", "4")] * 2
    assert requests[0].url.params["path"] == "a&b #"


def test_a_download_yields_before_its_end_and_a_cut_one_loses_nothing(tmp_path):
    box, _ = scripted_session(cut_after(b"half"), cut_after(b"half"), httpx.Response(200, content=b"new"))
    assert next(box.files.stream("a")) == b"half"
    local = tmp_path / "a"
    local.write_bytes(b"old")
    with pytest.raises(berth.TransportError):
        box.files.download("a", local)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
    box.files.download("a", local)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new"]


def test_a_list_goes_on_past_an_empty_page():
    client, requests = scripted({"sessions": [], "next_cursor": "c"}, {"sessions": [SESSION]})
    assert [box.id for box in client.list()] == [SESSION["id"]]
    assert requests[1].url.params["cursor"] == "c"


def test_events_come_once_across_a_cut():
    def event(n):
        fields = {"id": str(n), "at": "2026-01-02T03:04:05Z", "kind": "file", "tenant": "t", "session": "s"}
        return f"id: {n}\ndata: {json.dumps(fields)}\n\n".encode()

    answers = cut_after(b": hi\nid: 0\n\n"), cut_after(event(1), event(2)[:-1]), cut_after(event(2))
    client, requests = scripted(*answers, refuse(403, "forbidden"))
    events = iter(client.events())
    assert [next(events).id, next(events).id] == ["1", "2"]
    with pytest.raises(berth.ForbiddenError):
        next(events)
    assert [request.url.params.get("after") for request in requests] == [None, "0", "1", "2"]


def test_a_build_sends_a_form_and_reports_progress_and_a_cut():
    client, requests = scripted(cut_after(b'{}\n{"step":', b'"apt"}\n'))
    seen = []
    with pytest.raises(berth.UnavailableError, match="may or may not"):
        client.templates.build("t", image_tar=io.BytesIO(b"tar"), steps=["true"], progress=seen.append)
    assert [event.step for event in seen] == ["apt"]
    head = f"Content-Type: {requests[0].headers['Content-Type']}\r\n\r\n"
    parts = email.message_from_bytes(head.encode() + requests[0].content).get_payload()
    form = {part.get_param("name", header="Content-Disposition"): part.get_payload() for part in parts}
    assert form == {"recipe": '{"steps": ["true"]}', "image": "tar"}


def test_the_blocking_flavour_works_inside_a_running_loop():
    async def notebook():
        return scripted(SESSION)[0].get("s").id

    assert asyncio.run(notebook()) == SESSION["id"]
