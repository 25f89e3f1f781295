"""Folders of this machine, to and from a scripted gateway."""

import asyncio
import io
import json
import os
import pickle
import subprocess
import tarfile
from pathlib import Path

import httpx
import pytest

import berth
from fakes import SESSION, cut_after, refuse, scripted_session

IGNORE = json.loads((Path(__file__).parents[2] / "golden" / "ignore.json").read_text(encoding="utf-8"))


def entry(name, content=b"", **fields):
    header = tarfile.TarInfo(name)
    header.size = len(content)
    for field, value in fields.items():
        setattr(header, field, value)
    return header.tobuf(tarfile.PAX_FORMAT) + content + bytes(-len(content) % 512)


def link(name, target):
    return entry(name, type=tarfile.SYMTYPE, linkname=target)


END = bytes(1024)


def download(answer, target):
    box, _ = scripted_session(httpx.Response(200, content=answer) if isinstance(answer, bytes) else answer)
    box.files.download_folder("out", target)


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def lay_out(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8", newline="")


def uploaded(folder, **options):
    box, requests = scripted_session(refuse(503, "unavailable"), httpx.Response(204))
    box.files.upload_folder(folder, "in", **options)
    assert requests[0].content == requests[1].content
    with tarfile.open(fileobj=io.BytesIO(requests[1].content)) as tar:
        return sorted(each.name for each in tar if not each.isdir())


HOSTILE = {
    "a parent": entry("../outside/kept", b"x"),
    "a parent further in": entry("a/../../outside/kept", b"x"),
    "its own link": link("a", "../outside") + entry("a/kept", b"x"),
    "a link that was there": entry("old-link/kept", b"x"),
    "a folder's mode through a link": entry("old-link", type=tarfile.DIRTYPE, mode=0),
    "a hard link": entry("a", type=tarfile.LNKTYPE, linkname="../outside/kept"),
    "a pipe": entry("a", type=tarfile.FIFOTYPE),
    "a file in place of a folder": entry("folder", b"x"),
    "a link in place of the target": link(".", "../outside"),
    "a folder in place of a file": entry("folder/kept/a", b"x"),
    "a sparse file": entry("a", pax_headers={"GNU.sparse.map": "0,0", "GNU.sparse.size": str(1 << 20)}),
    "long headers": entry("a", pax_headers={"comment": "x" * (1 << 20)}),
    "a deep name": entry("a/" * 200 + "b"),
    "a damaged header": entry("a", type=tarfile.DIRTYPE) + b"x" * 512,
}


@pytest.mark.parametrize("kind", [*HOSTILE, "an absolute name"])
def test_a_hostile_tar_is_refused_and_harms_nothing(tmp_path, kind):
    before = {"outside/kept": "mine", "target/folder/kept": "mine"}
    lay_out(tmp_path, before)
    (tmp_path / "target/old-link").symlink_to("../outside")
    mode = (tmp_path / "outside").stat().st_mode
    with pytest.raises(berth.APIError):
        download(HOSTILE.get(kind, entry(str(tmp_path / "outside/kept"), b"x")) + END, tmp_path / "target")
    assert contents(tmp_path) == before
    assert (tmp_path / "outside").stat().st_mode == mode


def test_a_file_replaces_a_link_and_has_no_setuid_bit(tmp_path):
    lay_out(tmp_path, {"kept": "mine"})
    tar = link("a", "../kept") + entry("a", b"new", mode=0o4750, mtime=1000) + entry("b/", type=b"5", mode=0o555)
    download(tar + entry("b/c", b"in") + END, tmp_path / "target")
    assert contents(tmp_path) == {"kept": "mine", "target/a": "new", "target/b/c": "in"}
    file, folder = (tmp_path / "target/a").stat(), (tmp_path / "target/b").stat()
    assert (file.st_mode & 0o7777, file.st_mtime, folder.st_mode & 0o7777) == (0o750, 1000, 0o555)


@pytest.mark.parametrize("length", [1024, 1100, 1536, 3000])
@pytest.mark.parametrize("noticed", [True, False])
def test_a_broken_transfer_loses_nothing(tmp_path, length, noticed):
    lay_out(tmp_path, {"b": "mine"})
    start = (entry("a", b"new") + entry("b", b"x" * 5000))[:length]
    with pytest.raises(berth.TransportError if noticed else berth.InvalidRequestError):
        download(cut_after(start) if noticed else start, tmp_path)
    assert contents(tmp_path) == {"a": "new", "b": "mine"}


def test_a_cancelled_download_leaves_no_part(tmp_path):
    lay_out(tmp_path, {"a": "mine"})

    async def main():
        async def body():
            yield entry("a", bytes(8 << 20))[: 4 << 20]  # more than a socket holds, so it is being written
            task.cancel()
            await asyncio.Event().wait()

        answers = [httpx.Response(200, json=SESSION), httpx.Response(200, content=body())]
        client = berth.AsyncClient("http://127.0.0.1:1", "t", transport=httpx.MockTransport(lambda _: answers.pop(0)))
        task = asyncio.create_task((await client.get("s")).files.download_folder("out", tmp_path))
        with pytest.raises(asyncio.CancelledError):
            await task
        assert contents(tmp_path) == {"a": "mine"}

    asyncio.run(main())


def test_a_refused_download_makes_no_folder(tmp_path):
    with pytest.raises(berth.NotFoundError):
        download(refuse(404, "file_not_found"), tmp_path / "target")
    assert not os.listdir(tmp_path)


def test_what_was_left_out_is_named_after_the_rest(tmp_path):
    report = {"skipped": [{"path": "/out/b\n", "code": "permission_denied", "detail": "no"}], "skipped_count": 3}
    last = entry(".berth-skipped.json", json.dumps(report).encode(), pax_headers={"comment": "berth:skipped"})
    with pytest.raises(berth.IncompleteError, match=r"'/out/b\\n' \(permission_denied\), 2 more") as caught:
        download(entry(".berth-skipped.json", b"a user's") + last + END, tmp_path)
    assert contents(tmp_path) == {".berth-skipped.json": "a user's"}
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.code, copy.skipped_count, copy.skipped[0].path) == ("permission_denied", 3, "/out/b\n")


def test_a_downloaded_file_stays_private(tmp_path):
    (tmp_path / "key").touch(0o600)
    box, _ = scripted_session(httpx.Response(200, text="new"))
    box.files.download("key", tmp_path / "key")
    assert (contents(tmp_path), (tmp_path / "key").stat().st_mode & 0o777) == ({"key": "new"}, 0o600)


@pytest.mark.parametrize("top", IGNORE["tops"])
def test_an_upload_ignores_what_git_does(tmp_path, top):
    lay_out(tmp_path, dict.fromkeys(IGNORE["files"], "") | IGNORE["rules"])
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    command = ["git", "ls-files", "-z", "--others", "--exclude-per-directory=.gitignore"]
    wanted = subprocess.check_output(command, cwd=tmp_path / top, encoding="utf-8").split("\0")[:-1]
    assert uploaded(tmp_path / top, gitignore=True) == sorted(wanted)


def test_an_ignored_folder_that_is_asked_for_is_sent(tmp_path):
    lay_out(tmp_path, {".git/HEAD": "", ".gitignore": "dist/\n*.map", "dist/a.js": "", "dist/a.map": ""})
    assert uploaded(tmp_path / "dist", gitignore=True) == ["a.js"]
    assert len(uploaded(tmp_path)) == 4


@pytest.mark.parametrize(("glob", "left_out"), IGNORE["excludes"].items())
def test_an_upload_leaves_out_what_is_excluded(tmp_path, glob, left_out):
    lay_out(tmp_path, dict.fromkeys(IGNORE["files"], ""))
    assert sorted(set(IGNORE["files"]) - set(uploaded(tmp_path, exclude=glob))) == sorted(left_out)


@pytest.mark.parametrize("glob", ["", "!a", "{a,b", "{a,b}" * 20])
def test_a_bad_glob_sends_nothing(tmp_path, glob):
    box, requests = scripted_session()
    with pytest.raises(berth.InvalidRequestError):
        box.files.upload_folder(tmp_path, "in", exclude=[glob])
    assert not requests
