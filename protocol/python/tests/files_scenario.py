"""File tools, round trips and fan-out against a real server, for e2e/fast. It needs BERTH_URL and BERTH_TOKEN."""

import asyncio
import hashlib
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

import berth

SETTINGS = "isolation idle_timeout job_timeout limits metadata sudo files network packages volumes on_crash template"


@contextmanager
def failing(code, naming=""):
    try:
        yield
    except berth.APIError as error:
        if error.code != code or naming not in str(error):
            raise
    else:
        raise AssertionError(f"no {code}")


def names(entries):
    return [entry.path.removeprefix("/workspace/project/") for entry in entries]


def folders(box, local):
    big = os.urandom(1 << 20)
    for name, content in {".gitignore": b"*.log\n", "a.log": b"", "src/é.py": b"x = 1\ny = 1\n", "big": big}.items():
        (local / "up" / name).parent.mkdir(parents=True, exist_ok=True)
        (local / "up" / name).write_bytes(content)
    (local / "up/link").symlink_to("src/é.py")
    (local / "up/empty").mkdir()
    (local / "up/big").chmod(0o750)
    box.files.upload_folder(local / "up", "project")
    everything = [".gitignore", "a.log", "big", "empty", "link", "src", "src/é.py"]
    assert names(box.files.list("project", recursive=True)) == everything
    assert names(box.files.list("project", depth=1)) == everything[:-1]

    box.files.download_folder("project", local / "down", exclude="src", gitignore=True)
    assert sorted(os.listdir(local / "down")) == [".gitignore", "big", "empty", "link"]
    assert (local / "down/big").read_bytes() == big
    assert ((local / "down/big").stat().st_mode & 0o777, os.readlink(local / "down/link")) == (0o750, "src/é.py")

    box.run("mkdir -p part/shut && echo 1 >part/a && echo 2 >part/z && chmod 0 part/a part/shut", check=True)
    with failing("permission_denied", "/workspace/part/shut"):
        box.files.download_folder("part", local / "part")
    with failing("permission_denied", "/workspace/part/shut"):
        list(box.files.find("*", "part"))
    assert (local / "part/z").read_text() == "2\n"


def tools(files):
    assert names(files.find("*.{py,log}", "project")) == ["src/é.py"]
    assert names(files.find(["*.py", "*.log"], "project", gitignore=False, exclude="src")) == ["a.log"]
    first = files.search(r"^[XY] =", "project", regex=True, ignore_case=True, glob="*.py", context=1, limit=1)
    [match] = first.matches
    assert (match.line, match.text, match.after, first.truncated) == (1, "x = 1", ["y = 1"], True), first
    rest = files.search(r"^[XY] =", "project", regex=True, ignore_case=True, glob="*.py", cursor=first.next_cursor)
    assert [each.line for each in rest.matches] == [2], rest

    path = match.path
    content, version = files.read_versioned(path)
    assert version == hashlib.sha256(content).hexdigest() == files.stat(path, version=True).version
    with failing("many_matches"):
        files.edit(path, "= 1", "= 2")
    with failing("no_match"):
        files.edit(path, "z", "")
    edited = files.edit(path, "x = 1\n", "", if_version=version)
    for condition in {"if_version": version}, {"if_absent": True}:
        with failing("file_changed"):
            files.write(path, "lost", **condition)
    assert files.read(path) == b"y = 1\n"
    files.write(path, "z", if_version=edited.version)
    files.write("new", "z", if_absent=True)


def round_trips(client, box):
    files = box.files
    for mode in "644", "4755", "2750", "1644":
        box.run(f"touch m && chmod {mode} m", check=True)
        info = files.stat(PurePosixPath("m"))
        assert files.write(info, "again", mode=info.mode).mode == mode
        assert files.write("copy" + mode, files.stream(info), mode=info.mode).mode == mode
    shared = files.mkdir("shared", mode=0o1777)
    assert files.mkdir("twin", mode=shared.mode).mode == "1777"

    info = box.refresh()
    with client.create(**{name: getattr(info, name) for name in SETTINGS.split()}) as twin:
        assert all(getattr(twin.info, name) == getattr(info, name) for name in SETTINGS.split()), twin.info
    changeable = "limits", "network", "idle_timeout", "job_timeout", "checkpoint_interval", "on_incompatible"
    assert box.update(**{name: getattr(info, name) for name in changeable}).limits == info.limits

    killed = box.run("kill -USR1 $$", cwd=PurePosixPath("/tmp"), timeout=info.job_timeout)
    terminal = box.processes.start("exec sleep 600", pty={"cols": 80, "rows": 24})
    with box.connect() as socket, socket.attach(terminal.id, size=terminal.pty):
        pass
    assert box.processes.get(terminal.id).status == "running"
    box.processes.signal(terminal.id, killed.signal)
    assert box.processes.wait(terminal.id).signal == killed.signal

    first, second, *_ = box.audit()
    assert next(box.audit(after=first.id, kinds=[second.kind])).id == second.id

    with berth.Client(token=os.environ["OPERATOR_TOKEN"]) as operator:
        tenant = operator.tenants.set("copied", max_ttl="90m", max_network=[], defaults={"idle_timeout": 0.5})
        settings = {name: getattr(tenant, name) for name in berth.params.TenantOptions.__annotations__}
        again = operator.tenants.set("copied", **settings)
        assert {name: getattr(again, name) for name in settings} == settings


def fan_out(box):
    with ThreadPoolExecutor(100) as threads:
        list(threads.map(lambda n: box.files.write(f"many/{n}", str(n)), range(100)))


async def fan_out_with_tasks(session_id):
    async with berth.AsyncClient() as client, await client.get(session_id) as box:
        results = await asyncio.gather(*[box.run(["cat", f"many/{n}"]) for n in range(100)])
        assert [result.stdout for result in results] == [str(n) for n in range(100)]


def main():
    options = {
        "network": {"allow": ["*.example.test:443"]},
        "files": {"writable": ["/workspace"]},
        "idle_timeout": "90m",
    }
    with berth.Client() as client, client.create(**options) as box, tempfile.TemporaryDirectory() as local:
        folders(box, Path(local))
        tools(box.files)
        round_trips(client, box)
        fan_out(box)
        asyncio.run(fan_out_with_tasks(box.id))
        assert box.refresh().state == "running"
    print("done")


if __name__ == "__main__":
    main()
