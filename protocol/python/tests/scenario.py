"""The scenario that every SDK runs against a real server: python scenario.py sync|async.

It needs BERTH_URL, BERTH_TOKEN and CUT_URL, where a GET cuts every open connection.
"""

import asyncio
import os
import sys

import httpx

import berth

COMMAND = "echo out; echo err >&2; exit 3"


def numbers(first, last):
    return "".join(f"{n}\n" for n in range(first, last + 1)).encode()


def cut():
    httpx.get(os.environ["CUT_URL"], trust_env=False, timeout=120).raise_for_status()


def stdout(event):
    assert isinstance(event, berth.Output), event
    assert event.stream == "stdout", event
    return event.data


def report_stream(echoed, rest, socket):
    assert echoed == numbers(1, 300), echoed
    assert [type(event) for event in rest] == [berth.Exit], rest
    assert rest[0].process.exit_code == 0, rest
    assert socket.reconnects > 0, "the cut did not reach the socket"
    print("stream 1..300 once")


def blocking():
    with berth.Client() as client:
        with client.create(metadata={"sdk": "python"}) as box:
            result = box.run(COMMAND)
            print("result", result.exit_code, result.stdout.strip(), result.stderr.strip())

            box.files.write("note.txt", "héllo")
            print("file", box.files.read_text("note.txt"))

            with box.connect() as socket:
                cat, echoed = socket.start("cat", stdin=True), b""
                for last, upset in (100, None), (200, cut), (300, box.pause):
                    if upset:
                        upset()
                    cat.write(numbers(last - 99, last))
                    while len(echoed) < len(numbers(1, last)):
                        echoed += stdout(cat.receive())
                cat.close_input()
                report_stream(echoed, list(cat), socket)

            try:
                box.files.read("missing.txt")
            except berth.NotFoundError as error:
                print("error", error.code)

            with box.fork() as fork:
                print("fork", fork.files.read_text("note.txt"))

            box.processes.start("python3 -m http.server $PORT", restart="on_failure")
            resized = box.update(env={"PORT": "8123"}, limits={"memory_mib": 512}, restart=True)
            box.wait_for_port(8123, timeout="5m")
            assert (resized.limits.memory_mib, list(box.ports())) == (512, [8123])
        print("state", client.get(box.id).info.state)


async def awaiting():
    async with berth.AsyncClient() as client:
        async with await client.create(metadata={"sdk": "python"}) as box:
            result = await box.run(COMMAND)
            print("result", result.exit_code, result.stdout.strip(), result.stderr.strip())

            await box.files.write("note.txt", "héllo")
            print("file", await box.files.read_text("note.txt"))

            async with await box.connect() as socket:
                cat, echoed = await socket.start("cat", stdin=True), b""
                for last, upset in (100, None), (200, lambda: asyncio.to_thread(cut)), (300, box.pause):
                    if upset:
                        await upset()
                    await cat.write(numbers(last - 99, last))
                    while len(echoed) < len(numbers(1, last)):
                        echoed += stdout(await cat.receive())
                await cat.close_input()
                report_stream(echoed, [event async for event in cat], socket)

            try:
                await box.files.read("missing.txt")
            except berth.NotFoundError as error:
                print("error", error.code)

            async with await box.fork() as fork:
                print("fork", await fork.files.read_text("note.txt"))
        print("state", (await client.get(box.id)).info.state)


if __name__ == "__main__":
    sys.stdout.reconfigure(encoding="utf-8")
    match sys.argv[1:]:
        case ["sync"]:
            blocking()
        case ["async"]:
            asyncio.run(awaiting())
        case _:
            sys.exit("usage: scenario.py sync|async")
