"""A program for E2B, told with its Python SDKs. Only variables lead it to Berth."""

import base64
import os
import re
import sys
import time
import urllib.request

from e2b import CommandExitException, PtySize, Sandbox, SandboxQuery, Template, Volume
from e2b_code_interpreter import Sandbox as Interpreter

for name in "E2B_API_URL", "E2B_SANDBOX_URL":
    if not os.environ.get(name, "").startswith("http://127.0.0.1:"):
        sys.exit(f"{name} must be a gateway on this computer")


def commands(box):
    print("home", box.commands.run("echo $USER $PWD $GREETING").stdout.strip())
    try:
        box.commands.run("whoami >&2; exit 3", user="root")
    except CommandExitException as failure:
        print("failure", failure.exit_code, failure.stderr.strip())

    terminal = box.pty.create(PtySize(rows=30, cols=90))
    box.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    screen = []
    terminal.wait(on_pty=screen.append)
    print("terminal", *re.findall("30 90", b"".join(screen).decode()))


def files(box):
    box.files.make_dir("notes")
    watch = box.files.watch_dir("notes")
    print("file", box.files.write("notes/a.txt", "héllo").path)
    while not (events := watch.get_new_events()):
        time.sleep(0.05)
    print("watched", events[0].name)
    with urllib.request.urlopen(box.download_url("notes/a.txt", use_signature_expiration=600)) as download:
        print("signed", download.read().decode())


def port(box):
    box.commands.run("python3 -m http.server 8000", background=True)
    box.commands.run("until curl -s localhost:8000; do sleep 0.1; done")
    request = urllib.request.Request(os.environ["E2B_API_URL"] + "/notes/a.txt", headers={"Host": box.get_host(8000)})
    with urllib.request.urlopen(request) as page:
        print("host", page.read().decode())


def life(box):
    box.pause()
    listed = Sandbox.list(SandboxQuery(metadata={"story": "python & co"})).next_items()
    print("listed", *(info.state.value for info in listed), "running" if box.is_running() else "stopped")
    fork = Sandbox.connect(box.sandbox_id).fork()[0]
    print("fork", fork.files.read("notes/a.txt"))
    fork.kill()


def template_and_volume():
    Template.build(Template().from_template("base").run_cmd("echo built > made.txt"), "story")
    volume = Volume.create("story")
    volume.write_file("/kept.txt", "kept")
    with Sandbox.create("story", volume_mounts={"/data": volume}) as box:
        print("template", *box.commands.run("cat made.txt /data/kept.txt").stdout.split())


def notebook():
    with Interpreter.create() as box:
        box.run_code("import pandas as pd; sales = pd.DataFrame({'amount': [10, 32]})")
        box.pause()
        box.connect()
        print("table", *box.run_code("sales").results[0].data["amount"])
        chart = box.run_code("import matplotlib.pyplot as plt; sales.plot(); plt.show()").results[0]
        print("chart", base64.b64decode(chart.png)[1:4].decode())
        print("error", box.run_code("1 / 0").error.name)


with Sandbox.create(envs={"GREETING": "hi"}, metadata={"story": "python & co"}) as sandbox:
    for chapter in commands, files, port, life:
        chapter(sandbox)
template_and_volume()
notebook()
