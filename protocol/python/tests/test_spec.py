"""The SDK against openapi.yaml."""

import json
import re

import httpx
import pytest

import berth
import generate

# These serve clients with no SDK. Socket.start and Processes.output do their jobs.
NOT_USED = {"openTerminal", "followEvents"}
# These do not go through httpx. test_socket.py checks their addresses.
SOCKETS = {"openSocket", "openPort"}


def test_generated_files_are_current(spec):
    stale = [path.name for path, text in generate.generated(spec).items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run .tools/python/bin/python protocol/python/tools/generate.py"


class Server:
    """Answers each route of the spec with every field that it may have, and refuses what the spec does not name."""

    def __init__(self, spec):
        self.spec = spec
        self.called = set()
        self.operations = {
            operation["operationId"]: (method.upper(), path, item.get("parameters", []), operation)
            for path, item in spec["paths"].items()
            for method, operation in item.items()
            if method != "parameters"
        }

    def resolve(self, node):
        if "$ref" not in node:
            return node
        _, _, section, name = node["$ref"].split("/")
        return self.spec["components"][section][name]

    def sample(self, schema):
        schema = self.resolve(schema)
        if "oneOf" in schema:
            return self.sample(schema["oneOf"][-1])
        if "properties" in schema:
            return {key: self.sample(field) for key, field in schema["properties"].items() if key != "next_cursor"}
        if schema["type"] == "array":
            return [self.sample(schema["items"])]
        if schema.get("additionalProperties") is True:
            return {}
        if schema["type"] == "object":
            return {"key": self.sample(schema["additionalProperties"])}
        text = "2026-01-02T03:04:05.5Z" if schema.get("format") == "date-time" else schema.get("enum", ["YWJj"])[0]
        return {"string": text, "integer": 2, "number": 1.5, "boolean": True}[schema["type"]]

    def __call__(self, request):
        [(name, common, operation)] = [
            (name, common, operation)
            for name, (method, path, common, operation) in self.operations.items()
            if method == request.method and re.fullmatch(re.sub(r"{\w+}", "[^/]+", path), request.url.path)
        ]
        self.called.add(name)
        parameters = [self.resolve(each) for each in common + operation.get("parameters", [])]
        query = {each["name"]: each.get("required") for each in parameters if each["in"] == "query"}
        sent = {key for key in request.url.params if not key.startswith("metadata.")}
        assert {key for key in query if query[key]} <= sent <= set(query), name
        assert ("Idempotency-Key" in request.headers) == any(each["name"] == "Idempotency-Key" for each in parameters)
        if kind := request.headers.get("Content-Type", "").partition(";")[0]:
            schema = self.resolve(operation["requestBody"]["content"][kind]["schema"])
            if kind == "application/json":
                assert set(schema.get("required", [])) <= set(json.loads(request.content)) <= set(schema["properties"])

        status, response = next(iter(operation["responses"].items()))
        content = self.resolve(response).get("content", {})
        if request.url.params.get("stream") == "true":
            end = {"type": "end", "id": 1, "cell": self.sample({"$ref": "#/components/schemas/Cell"})}
            return httpx.Response(200, text=f"data: {json.dumps(end)}\n\n")
        if "application/json" in content:
            return httpx.Response(int(status), json=self.sample(content["application/json"]["schema"]))
        if "application/x-ndjson" in content:
            template = self.sample({"$ref": "#/components/schemas/Template"})
            return httpx.Response(200, text=json.dumps({"template": template}) + "\n")
        return httpx.Response(int(status), text="id: 1\n\n" if content else "")


def use_session(box):
    for call in box.refresh, box.pause, box.rescue, box.usage, box.mint_token, box.revoke_tokens, box.delete:
        call()
    box.update(metadata={"gone": None}, ttl=60)
    box.update(env={"A": "1", "B": None}, limits={"memory_mib": 2048}, restart=True)
    box.metrics()
    box.ports()
    box.wait_for_port(8000, timeout=5)
    box.update(on_incompatible="wait", limits={"network_mib": 100})
    box.resume(queue=30)
    box.resume(from_="checkpoint")
    box.restart()
    box.fork(queue="1m", paused=True)
    box.forks(2)
    box.rollback(box.snapshot("a").name)
    box.preview(80, ttl=5)
    list(box.audit(kinds=["process"], after="1"))
    box.run("cat", input="x", max_output=10)

    box.interrupt_cell(box.wait_cell(box.run_code("1", language="bash", timeout=5, env={"A": "1"}).id).id)
    box.contexts.create(language="bash", cwd="/", user="root")
    for call in box.contexts.restart, box.contexts.interrupt, box.contexts.delete:
        call(box.contexts.list()[0].name)

    processes = box.processes
    for call in processes.get, processes.kill:
        call(processes.list()[0].id)
    processes.signal("p", "INT")
    processes.resize("p", 80, 24)
    list(processes.output("p", "stderr", follow=True))
    list(processes.recording("p"))

    files = box.files.as_user("root")
    files.write("a", files.read("a"), mode=0o600)
    files.move(files.stat("a").path, "b")
    files.mkdir("a", mode=0o700)
    files.remove("a", recursive=True)
    files.write_archive("a", files.read_archive("b"))
    files.edit("a", "old", "new", if_version="0" * 64)
    files.search("a", regex=True, ignore_case=True, glob="b", exclude="c", context=1, limit=1, cursor="d")
    for entries in files.list(depth=2), files.find("a", exclude="b"):
        with pytest.raises(berth.IncompleteError):
            list(entries)


def test_every_route_has_a_method(spec):
    server = Server(spec)
    with berth.Client("http://127.0.0.1:1", "t", transport=httpx.MockTransport(server)) as client:
        assert client.healthy()
        assert client.ready()
        use_session(client.create(network={"allow": []}))
        assert [box.id for box in client.list(state="paused", metadata={"a": "b"})] == ["YWJj"]
        assert client.events(kinds=["file"], session="s", after="start").cursor == "1"
        for things in client.snapshots, client.volumes, client.templates, client.tenants:
            [thing] = things.list()
            things.delete(things.get(thing.name).name)
        client.volumes.create("v", size_mib=16, shared=True)
        client.volumes.create("v", size_mib=16, shared=True, tar=b"tar")
        client.templates.build("t", from_="default", shared=True)
        client.templates.build("t", image_tar=b"tar")
        client.templates.rebuild("t", credentials={"username": "a", "password": "b"})
        client.templates.change_tags("t:2", set=["a"], remove=["b"])
        client.builds.upload("u", b"tar")
        client.builds.start(client.builds.create("t", tags=["a"]).id, from_="default", uploads=["u"])
        client.builds.delete(client.builds.get(client.builds.list()[0].id, offset=1).build.id)
        client.tenants.set("t", quotas=client.tenants.get("t").quotas)
        client.hosts.drain(client.hosts.list()[0].name)
    assert server.called == set(server.operations) - NOT_USED - SOCKETS


def test_a_misspelt_option_is_refused():
    with pytest.raises(TypeError, match="idle_timout"):
        berth.Client("http://127.0.0.1:1", "t", transport=httpx.MockTransport(pytest.fail)).create(idle_timout=1)
