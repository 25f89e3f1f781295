"""What the SDK does with its own values, and with many calls at once. What needs a server is in files_scenario.py."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath, PureWindowsPath

import httpx
import pytest

import berth
from fakes import PATIENCE, SESSION, process, refuse, scripted, scripted_session

FILE = {"path": "/a", "name": "a", "type": "file", "size": 0, "mode": "4755", "uid": 0, "gid": 0}
FILE["modified_at"] = "2026-01-02T03:04:05Z"


@pytest.mark.parametrize(("mode", "sent"), [("4755", "4755"), ("0", "0"), (0o1777, "1777"), (0o100644, "644")])
def test_modes(mode, sent):
    box, requests = scripted_session(FILE, FILE)
    box.files.write("a", "", mode=mode)
    box.files.mkdir("a", mode=mode)
    assert [request.url.params["mode"] for request in requests] == [sent, sent]


def test_a_mode_in_decimal_and_an_empty_version_are_refused():
    box, requests = scripted_session()
    for options in {"mode": 755}, {"if_version": ""}:
        with pytest.raises(berth.InvalidRequestError):
            box.files.write("a", "", **options)
    assert not requests


def test_paths_may_be_pathlibs():
    box, requests = scripted_session(FILE, process())
    box.files.move(PureWindowsPath("a\\b"), PurePosixPath("~/c"))
    box.processes.start(["ls", PureWindowsPath("d\\e")], cwd=PurePosixPath("/f"))
    assert dict(requests[0].url.params) == {"path": "a/b", "to": "~/c"}
    assert json.loads(requests[1].content).items() >= {"cwd": "/f"}.items()
    assert json.loads(requests[1].content)["argv"] == ["ls", "d/e"]


def test_a_recipe_goes_back_as_it_came():
    recipe = {"from": "data:3", "files": [{"from": "a"}], "env": {"A_": "1"}}
    template = {"name": "t", "version": 1, "shared": False, "recipe": recipe}
    built = [httpx.Response(200, text=json.dumps({"template": template}) + "\n") for _ in range(2)]
    client, requests = scripted(template, template, *built)
    got = client.templates.get("t").recipe
    client.templates.get(got.from_)
    client.templates.build("t", from_=got.from_, files=got.files, env=got.env)
    client.templates.build("t", from_="data:3", files=[{"from_": "a"}], env={"A_": "1"})
    assert requests[1].url.raw_path == b"/v1/templates/data?version=3"
    assert [json.loads(request.content) for request in requests[2:]] == [recipe, recipe]


def test_a_recipes_isolation_is_apart_from_that_of_its_build():
    template = {"name": "t", "version": 1, "shared": False}
    built = [httpx.Response(200, text=json.dumps({"template": template}) + "\n") for _ in range(2)]
    client, requests = scripted(*built)
    client.templates.build("t", from_="default", isolation="microvm")
    client.templates.build("t", from_="default", needs_microvm=True)
    sent = [(request.url.params.get("isolation"), json.loads(request.content).get("isolation")) for request in requests]
    assert sent == [("microvm", None), (None, "microvm")]


def test_what_depends_on_a_files_content_is_sent_once():
    box, requests = scripted_session(*[refuse(503, "unavailable") for _ in range(3)])
    for call in (
        lambda: box.files.edit("a", "b", "c"),
        lambda: box.files.write("a", "", if_absent=True),
        lambda: box.files.write("a", "", if_version="0" * 64),
    ):
        with pytest.raises(berth.UnavailableError):
            call()
    assert len(requests) == 3


def test_only_the_object_that_made_a_session_deletes_it():
    def deletes(obtain, answer=SESSION):
        client, requests = scripted(answer, SESSION, SESSION)
        with obtain(client):
            pass
        return requests[-1].method == "DELETE"

    assert deletes(lambda client: client.create())
    assert deletes(lambda client: client.create(snapshot="n"))
    assert deletes(lambda client: client.get("s").fork())
    assert deletes(lambda client: client.create(idempotency_key="shared"))
    assert deletes(lambda client: client.create(), SESSION | {"existed": True})  # its own first try made it
    assert not deletes(lambda client: client.create(idempotency_key="shared"), SESSION | {"existed": True})
    assert not deletes(lambda client: client.get("s"))
    assert not deletes(lambda client: next(client.list()), {"sessions": [SESSION]})


def test_uploads_that_wait_do_not_hold_up_others():
    box, _ = scripted_session(*[FILE] * 100)
    all_reading = threading.Barrier(100, timeout=PATIENCE)

    def content():
        all_reading.wait()
        yield b"x"

    with ThreadPoolExecutor(100) as threads:
        assert len(list(threads.map(lambda n: box.files.write(str(n), content()), range(100)))) == 100


def test_calls_at_once_share_a_token():
    asked = []
    transport = httpx.MockTransport(lambda _: httpx.Response(200, json=SESSION))

    async def main():
        client = berth.AsyncClient("http://127.0.0.1:1", lambda: asked.append(1) or "t", transport=transport)
        await asyncio.gather(*[client.get("s") for _ in range(100)])

    asyncio.run(main())
    assert asked == [1]
