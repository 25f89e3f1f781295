import { readFileSync } from "node:fs";
import { load } from "js-yaml";
import { expect, test } from "vitest";
import type { Client, SessionHandle } from "../index.js";
import { all, answering } from "./server.js";

/** The request, with ~ for /v1/sessions/s_1 and * for a random name; the call that makes it; its body. */
const calls: [string, (session: SessionHandle, client: Client) => Promise<unknown>, string?][] = [
  ["GET /readyz", (_, c) => c.ready()],
  ["POST /v1/sessions?queue=9s", (_, c) => c.sessions.create({ ttl: 5 }, { queue: "9s" }), '{"ttl":5}'],
  ["GET /v1/sessions?limit=100&metadata.a=b%26c", (_, c) => all(c.sessions.list({ metadata: { a: "b&c" } }))],
  ["GET ~", (s) => s.get()],
  ["PATCH ~", (s) => s.update({ metadata: { old: null } }), '{"metadata":{"old":null}}'],
  ["DELETE ~", (s) => s.delete()],
  ["POST ~/pause", (s) => s.pause()],
  ["POST ~/resume", (s) => s.resume()],
  ["POST ~/resume?queue=9s", (s) => s.resume({ from: "checkpoint", queue: "9s" }), '{"from":"checkpoint"}'],
  ["POST ~/restart", (s) => s.restart()],
  ["GET ~/ports", (s) => s.ports()],
  ["GET ~/ports?wait=8000&timeout=5s", (s) => s.waitForPort(8000, { timeout: "5s" })],
  ["GET ~/usage", (s) => s.usage()],
  ["GET ~/metrics", (s) => s.metrics()],
  ["POST ~/tokens", (s) => s.mintToken({ scope: "watch" }), '{"scope":"watch"}'],
  ["DELETE ~/tokens", (s) => s.revokeTokens()],
  [
    "POST ~/processes?wait=true&max_output=9",
    (s) => s.run(["ls"], { cwd: "/", maxOutput: 9 }),
    '{"cwd":"/","argv":["ls"],"id":"*"}',
  ],
  ["POST ~/processes", (s) => s.processes.start({ id: "p", command: "ls" }), '{"id":"p","command":"ls"}'],
  ["GET ~/processes", (s) => s.processes.list()],
  ["GET ~/processes/p", (s) => s.processes.get("p")],
  ["GET ~/processes/p?wait=true", (s) => s.processes.wait("p")],
  ["GET ~/processes/p/output?stream=stderr&offset=0", (s) => all(s.processes.output("p", { stream: "stderr" }))],
  ["GET ~/processes/p/recording", (s) => s.processes.recording("p")],
  ["POST ~/processes/p/kill", (s) => s.processes.kill("p")],
  ["POST ~/processes/p/signal", (s) => s.processes.signal("p", "INT"), '{"signal":"INT"}'],
  ["POST ~/processes/p/resize", (s) => s.processes.resize("p", { cols: 9, rows: 5 }), '{"cols":9,"rows":5}'],
  ["POST ~/processes/p/stdin?writer=*&offset=0&close=true", (s) => s.processes.write("p", "é", { close: true }), "é"],
  ["POST ~/code?stream=true", (s) => s.runCode("1", { context: "x" }), '{"context":"x","code":"1","id":"*"}'],
  ["GET ~/code/c?stream=true", (s) => s.waitCell("c")],
  ["POST ~/code/c/interrupt", (s) => s.interruptCell("c")],
  ["GET ~/contexts", (s) => s.contexts.list()],
  ["POST ~/contexts", (s) => s.contexts.create({ language: "bash" }), '{"language":"bash","name":"*"}'],
  ["POST ~/contexts/x/restart", (s) => s.contexts.restart("x")],
  ["POST ~/contexts/x/interrupt", (s) => s.contexts.interrupt("x")],
  ["DELETE ~/contexts/x", (s) => s.contexts.delete("x")],
  ["GET ~/files?path=a+b%23&user=root", (s) => s.files.read("a b#", { user: "root" })],
  ["PUT ~/files?path=a&mode=755", (s) => s.files.write("a", new Blob(["é"]).stream(), { mode: "755" }), "é"],
  ["DELETE ~/files?path=a&recursive=true", (s) => s.files.remove("a", { recursive: true })],
  ["GET ~/files/stat?path=a", (s) => s.files.stat("a")],
  ["GET ~/files/list?path=a", (s) => all(s.files.list("a"))],
  ["GET ~/files/list?path=a&recursive=true&depth=2", (s) => all(s.files.list("a", { depth: 2 }))],
  [
    "GET ~/files/find?path=.&glob=a%2Cb&glob=c&gitignore=false",
    (s) => all(s.files.find(["a,b", "c"], { gitignore: false })),
  ],
  ["GET ~/files/search?path=a&pattern=b&ignore_case=true", (s) => s.files.search("b", { path: "a", ignoreCase: true })],
  ["POST ~/files/edit?path=a", (s) => s.files.edit("a", { old: "b", new: "" }), '{"old":"b","new":""}'],
  ["POST ~/files/mkdir?path=a", (s) => s.files.mkdir("a")],
  ["POST ~/files/move?path=a&to=b", (s) => s.files.move("a", "b")],
  ["GET ~/files/archive?path=a", (s) => all(s.files.downloadArchive("a"))],
  ["PUT ~/files/archive?path=a", (s) => s.files.uploadArchive("a", "tar"), "tar"],
  ["POST ~/previews", (s) => s.preview(80), '{"port":80}'],
  ["POST ~/fork", (s) => s.fork({ paused: true }), '{"paused":true}'],
  ["POST ~/forks", (s) => s.forks({ count: 2 }), '{"count":2}'],
  ["POST ~/snapshots", (s) => s.snapshot("n"), '{"name":"n"}'],
  ["POST ~/rollback", (s) => s.rollback("n"), '{"snapshot":"n"}'],
  ["POST ~/rescue", (s) => s.rescue()],
  [
    "GET ~/audit?kind=file%2Cprocess&cursor=e&limit=1000",
    (s) => all(s.audit({ kinds: ["file", "process"], after: "e" })),
  ],
  ["GET /v1/events?after=start", async (_, c) => (await c.events({ after: "start" })).close()],
  ["GET /v1/snapshots?session=s_1", (_, c) => all(c.snapshots.list({ session: "s_1" }))],
  ["GET /v1/snapshots/n", (_, c) => c.snapshots.get("n")],
  ["DELETE /v1/snapshots/n", (_, c) => c.snapshots.delete("n")],
  ["POST /v1/volumes", (_, c) => c.volumes.create({ name: "n" }), '{"name":"n"}'],
  ["PUT /v1/volumes/n?size_mib=16", (_, c) => c.volumes.create({ name: "n", size_mib: 16 }, "tar"), "tar"],
  ["GET /v1/volumes", (_, c) => c.volumes.list()],
  ["GET /v1/volumes/n", (_, c) => c.volumes.get("n")],
  ["DELETE /v1/volumes/n", (_, c) => c.volumes.delete("n")],
  ["GET /v1/templates", (_, c) => c.templates.list()],
  ["GET /v1/templates/n?version=2", (_, c) => c.templates.get("n", { version: 2 })],
  [
    "PUT /v1/templates/n?shared=true&isolation=gvisor",
    (_, c) => c.templates.build("n", { from: "a" }, { shared: true, isolation: "gvisor" }),
    '{"from":"a"}',
  ],
  ["POST /v1/templates/n/rebuild", (_, c) => c.templates.rebuild("n"), "{}"],
  ["DELETE /v1/templates/n", (_, c) => c.templates.delete("n")],
  ["PATCH /v1/templates/n/tags?version=2", (_, c) => c.templates.changeTags("n:2", { set: ["a"] }), '{"set":["a"]}'],
  ["PUT /v1/uploads/n", (_, c) => c.builds.upload("n", "tar"), "tar"],
  ["POST /v1/builds", (_, c) => c.builds.create({ template: "n" }), '{"template":"n"}'],
  ["POST /v1/builds/b/start", (_, c) => c.builds.start("b", { from: "a" }), '{"from":"a"}'],
  ["GET /v1/builds/b?offset=3", (_, c) => c.builds.get("b", { offset: 3 })],
  ["GET /v1/builds", (_, c) => c.builds.list()],
  ["DELETE /v1/builds/b", (_, c) => c.builds.delete("b")],
  ["GET /v1/tenants", (_, c) => all(c.tenants.list())],
  ["GET /v1/tenants/n", (_, c) => c.tenants.get("n")],
  ["PUT /v1/tenants/n", (_, c) => c.tenants.set("n", { max_ttl: 9 }), '{"max_ttl":9}'],
  ["DELETE /v1/tenants/n", (_, c) => c.tenants.delete("n")],
  ["GET /v1/hosts", (_, c) => c.hosts.list()],
  ["POST /v1/hosts/n/drain", (_, c) => c.hosts.drain("n")],
];

const expand = (request: string) => request.replace("~", "/v1/sessions/s_1");
const unrandom = (text: string) => text.replace(/\b([pcx]_|w)[a-z\d]{20}\b/, "*");

test.each(calls.map(([request, call, body = ""]) => [request, call, body] as const))(
  "%s",
  async (request, call, body) => {
    const cellEnd = new Response('data: {"type":"end","id":1,"cell":{}}\n\n');
    const { client, session, requests } = answering(request.endsWith("?stream=true") ? [cellEnd] : []);
    await call(session, client);
    expect(
      requests.map(({ method, url }) => unrandom(`${method} ${url.replace("http://127.0.0.1:7681", "")}`)),
    ).toEqual([expand(request)]);
    expect(requests[0].headers.get("Authorization")).toBe("Bearer first");
    expect(unrandom(await requests[0].text())).toBe(body);
  },
);

test("every route of openapi.yaml has a method", () => {
  const spec = load(readFileSync(new URL("../../../protocol/openapi.yaml", import.meta.url), "utf8"));
  const missing = Object.entries<Record<string, { operationId?: string }>>(spec.paths).flatMap(([path, item]) =>
    Object.entries(item).flatMap(([method, { operationId }]) => {
      const pattern = new RegExp(`^${method.toUpperCase()} ${path.replace(/{\w+}/g, "[^/?]+")}(\\?|$)`);
      return !operationId || calls.some(([request]) => pattern.test(expand(request))) ? [] : [operationId];
    }),
  );
  const sockets = ["openSocket", "openPort"]; // tested in socket.test.ts and streams.test.ts
  const forPlainClients = ["health", "openTerminal", "followEvents"];
  expect(missing.sort()).toEqual([...sockets, ...forPlainClients].sort());
});
