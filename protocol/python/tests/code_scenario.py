"""What e2e/fast/code_clients_test.go has this SDK do. That sets BERTH_URL, BERTH_TOKEN and CUT_URL."""

import os

import httpx

import berth

WAITS = "runs=$((runs + 1)); echo before; until [ -e go ]; do sleep 0.05; done; echo after"


def give_up(text):
    raise InterruptedError


with berth.Client().create() as box:
    name = box.contexts.create(language="bash").name
    told = []

    def cut_once(text):
        told.append(text)
        if len(told) == 1:
            httpx.get(os.environ["CUT_URL"], trust_env=False)
            box.run("touch go")

    box.run_code(WAITS, context=name, on_stdout=cut_once)
    print("told", *"".join(told).split())
    try:
        box.run_code("echo begun; sleep 1000", context=name, on_stdout=give_up)
    except InterruptedError:
        print("gave up")
    print("runs", box.run_code("echo $runs", context=name).stdout.strip())
    box.contexts.restart(name)
    print("forgot", box.run_code("echo ${runs-none}", context=name).stdout.strip())
    box.contexts.delete(name)
    print("contexts", len(box.contexts.list()))
