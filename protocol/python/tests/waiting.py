"""What e2e/fast/waiting_test.go has this SDK do. That sets BERTH_URL, BERTH_TOKEN and SESSION."""

import asyncio
import os
import sys

import berth


async def channels(session, socket):
    attaching = [asyncio.create_task(socket.attach("main")) for _ in range(300)]
    for attachment in await asyncio.gather(*attaching[:256]):
        await attachment.detach()
    print("attached", len(await asyncio.gather(*attaching)))


async def watch(session, socket):
    await session.files.write("watched/seen", "")
    watcher = await socket.watch("watched", ignore=["*.log"])

    async def show():
        change = await watcher.receive()
        print(change.op, os.path.basename(change.path))

    await session.files.write("watched/unseen.log", "text")
    await session.files.write("watched/seen", "text")
    await show()
    await session.processes.signal((await session.processes.list())[-1].id, "HUP")
    await show()
    await session.files.write("watched/seen", "text")
    await show()


async def main():
    async with berth.AsyncClient() as client:
        session = await client.get(os.environ["SESSION"])
        async with await session.connect() as socket:
            await {"channels": channels, "watch": watch}[sys.argv[1]](session, socket)


if __name__ == "__main__":
    asyncio.run(main())
