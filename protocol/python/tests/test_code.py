import asyncio
import json
import signal
import threading

import httpx
import pytest

import berth
from fakes import SESSION, cut_after, refuse, scripted_session

CELL = {"id": "c", "context": "python", "language": "python", "generation": 3, "execution_count": 1}
CELL |= {"status": "running", "truncated": False, "started_at": "2026-01-02T03:04:05Z"}
TABLE = {"columns": ["a"], "index": [0], "rows": [[1]], "total_rows": 1}
RESULT = {"main": True, "text/plain": "42", "image/png": "UE5H", "application/vnd.berth.table+json": TABLE}


def event(number, kind, **fields):
    return f"id: {number}\nevent: {kind}\ndata: {json.dumps({'id': number, 'type': kind, **fields})}\n\n".encode()


BEGUN = event(1, "start", cell=CELL) + event(5, "stdout", text="one\n")
REST = event(6, "stderr", text="two") + event(7, "result", result=RESULT)
REST += event(8, "error", error={"name": "E", "value": "", "traceback": ""})
REST += event(9, "end", cell={**CELL, "status": "error"})


def endless():
    async def body():
        yield BEGUN
        await asyncio.Event().wait()

    return httpx.Response(200, content=body())


def test_a_cell_runs_once_and_reports_once_across_cuts():
    answers = httpx.ReadError("cut"), cut_after(b":\n\n"), cut_after(BEGUN, REST[:40]), cut_after(REST)
    box, requests = scripted_session(*answers)
    told = []
    run = box.run_code("x", on_stdout=told.append, on_stderr=told.append, on_result=told.append)
    assert told == ["one\n", "two", RESULT]
    assert (run.status, run.stdout, run.stderr, run.text, run.error.name) == ("error", "one\n", "two", "42", "E")
    assert [(result.png, result.table, result.html) for result in run.results] == [(b"PNG", TABLE, None)]
    assert [request.method for request in requests] == ["POST", "POST", "GET", "GET"]
    assert requests[0].content == requests[1].content
    assert requests[3].url.path.endswith("/code/" + json.loads(requests[0].content)["id"])
    assert (requests[3].url.params["generation"], requests[3].headers["Last-Event-ID"]) == ("3", "5")


def test_a_cell_that_the_session_has_lost_is_not_sent_again():
    box, requests = scripted_session(cut_after(BEGUN), refuse(404, "cell_not_found"))
    with pytest.raises(berth.NotFoundError):
        box.run_code("x")
    assert [request.method for request in requests] == ["POST", "GET"]


def fail(text):
    raise berth.TransportError("of the callback's own")


def press_ctrl_c(text):
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


@pytest.mark.parametrize(("callback", "raised"), [(fail, berth.TransportError), (press_ctrl_c, KeyboardInterrupt)])
def test_a_cell_that_is_given_up_on_is_interrupted(callback, raised):
    box, requests = scripted_session(endless(), httpx.Response(204))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background ignores it
    try:
        with pytest.raises(raised):
            box.run_code("x", id="c", on_stdout=callback)
    finally:
        signal.signal(signal.SIGINT, before)
    assert [request.url.path.partition("/code")[2] for request in requests] == ["", "/c/interrupt"]


def test_cancelling_a_task_interrupts_its_cell():
    paths, answers = [], [httpx.Response(200, json=SESSION), endless(), httpx.Response(204)]

    def answer(request):
        paths.append(request.url.path)
        return answers.pop(0)

    async def main():
        box = await berth.AsyncClient("http://127.0.0.1:1", "t", transport=httpx.MockTransport(answer)).get("s")

        async def cancel(text):
            task.cancel()

        task = asyncio.create_task(box.run_code("x", id="c", on_stdout=cancel))
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert paths[-1].endswith("/code/c/interrupt")


def test_a_slow_callback_gets_what_it_missed_in_one_piece():
    busy, sent, told = asyncio.Event(), asyncio.Event(), []

    async def body():
        yield BEGUN
        await busy.wait()
        yield event(6, "stdout", text="a")
        yield event(7, "stdout", text="b")
        sent.set()
        yield event(8, "end", cell=CELL)

    async def slow(text):
        told.append(text)
        busy.set()
        await sent.wait()

    scripted_session(httpx.Response(200, content=body()))[0].run_code("x", on_stdout=slow)
    assert told == ["one\n", "ab"]
