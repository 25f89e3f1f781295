import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Client } from "../index.js";
import { all, answering, broken, problem } from "./server.js";

const waits = vi.hoisted((): number[] => []);
vi.mock("../timing.js", async (original) => ({
  ...(await original<object>()),
  sleep: async (duration: number, signal?: AbortSignal) => (waits.push(duration), signal?.throwIfAborted()),
}));
beforeEach(() => void waits.splice(0));
afterEach(() => void vi.unstubAllEnvs());

const json = (body: object) => new Response(JSON.stringify(body));
const queries = (requests: Request[]) => requests.map(({ url }) => new URL(url).search);

test("await using deletes the session, also after a failure", async () => {
  const { client, requests } = answering([]);
  const work = async () => {
    await using session = await client.sessions.create();
    throw new Error(session.id);
  };
  await expect(work()).rejects.toThrow("s_2");
  expect(requests.at(-1)).toMatchObject({ method: "DELETE", url: "http://127.0.0.1:7681/v1/sessions/s_2" });
});

test("the environment stands in for absent options", async () => {
  vi.stubEnv("BERTH_URL", " http://127.0.0.1:1/\r\n");
  vi.stubEnv("BERTH_TOKEN", "mine\n");
  const { session, requests } = answering([], { url: undefined, token: undefined });
  await session.get();
  expect([requests[0].url, requests[0].headers.get("Authorization")]).toEqual([
    "http://127.0.0.1:1/v1/sessions/s_1",
    "Bearer mine",
  ]);
  vi.stubEnv("BERTH_URL", "");
  expect(() => new Client()).toThrow("BERTH_URL");
});

test("a refused token is replaced once, and the create keeps its idempotency key", async () => {
  const refusals = [problem(401, "token_expired"), problem(401, "token_invalid")];
  const { client, requests } = answering(refusals, { tokenProvider: () => "second" });
  await expect(client.sessions.create()).rejects.toMatchObject({ code: "token_invalid", needsToken: true });
  const header = (name: string) => requests.map((request) => request.headers.get(name));
  expect(header("Authorization")).toEqual(["Bearer first", "Bearer second"]);
  expect(header("Idempotency-Key")).toEqual([expect.stringMatching(/^k\w{20}$/), header("Idempotency-Key")[0]]);
});

test.each([
  ["a problem", () => problem(410, "session_deleted"), { code: "session_deleted", problem: { request_id: "r_1" } }, 1],
  ["a busy server", () => problem(503, "no_capacity"), { code: "no_capacity" }, 4],
  [
    "a proxy's error page",
    () => new Response("<h1>Bad gateway</h1>", { status: 502 }),
    { code: "connection_failed" },
    4,
  ],
  ["a body that is not JSON", () => new Response("<h1>Welcome</h1>"), { code: "connection_failed" }, 4],
  ["a network failure", () => new TypeError("fetch failed"), { code: "connection_failed" }, 4],
])("%s is a BerthError", async (_, answer, error, attempts) => {
  const { session, requests } = answering(Array.from({ length: 9 }, answer));
  await expect(session.get()).rejects.toMatchObject({ name: "BerthError", ...error });
  expect(requests).toHaveLength(attempts);
});

test("a retry waits as long as the server asks", async () => {
  await answering([problem(429, "rate_limited", { retry_after: 2 })]).session.get();
  expect(waits).toEqual([expect.toSatisfy((wait: number) => wait >= 2000)]);
});

test("a call that has queued for room is retried only for other failures", async () => {
  const { client, session, requests } = answering([
    new TypeError("cut"),
    problem(503, "no_capacity"),
    problem(429, "rate_limited"),
    problem(503, "host_disk_full"),
  ]);
  await expect(client.sessions.create({ queue: "30s" })).rejects.toMatchObject({ code: "no_capacity" });
  await expect(session.resume({ queue: "30s" })).rejects.toMatchObject({ code: "rate_limited" });
  await expect(session.resume({ queue: "30s" })).rejects.toMatchObject({ code: "host_disk_full" });
  expect(requests).toHaveLength(4);
});

test("a restart is sent once", async () => {
  const { session, requests } = answering([new TypeError("cut")]);
  await expect(session.restart()).rejects.toMatchObject({ code: "connection_failed" });
  expect(requests).toHaveLength(1);
});

test("what is not safe to repeat is sent once", async () => {
  const { session, requests } = answering([new TypeError("cut"), new TypeError("cut")]);
  await expect(session.processes.signal("p", "INT")).rejects.toMatchObject({ code: "connection_failed" });
  await expect(session.files.write("a", new Blob(["a"]).stream())).rejects.toMatchObject({ code: "connection_failed" });
  expect(requests).toHaveLength(2);
});

test("a stream that is refused for its token is not sent again, and the next has a new one", async () => {
  const { session, requests } = answering([problem(401, "token_expired")], { tokenProvider: () => "second" });
  const write = () => session.files.write("a", new Blob(["a"]).stream());
  await expect(write()).rejects.toMatchObject({ code: "token_expired" });
  await write();
  expect(requests.map((request) => request.headers.get("Authorization"))).toEqual(["Bearer first", "Bearer second"]);
});

test("a build whose connection breaks does not invite another try", async () => {
  const { client } = answering([broken('{"step":"apt"}\n')]);
  await expect(client.templates.build("n", {})).rejects.toMatchObject({ code: "interrupted", transient: false });
});

test("an aborted call rejects with the reason", async () => {
  const { session } = answering([new Error("aborted")]);
  await expect(session.run("ls", { signal: AbortSignal.abort("enough") })).rejects.toBe("enough");
});

test("a command outlasts many cuts, under one id", async () => {
  const { session, requests } = answering([
    ...Array.from({ length: 6 }, () => broken("\n")),
    new Response('\n{"exit_code":3}'),
  ]);
  expect(await session.run("make")).toEqual({ exit_code: 3 });
  expect(new Set(await Promise.all(requests.map((request) => request.text()))).size).toBe(1);
});

test("output goes on after a cut, at the next byte of the same generation", async () => {
  const { session, requests } = answering([
    broken("ab", { "Berth-Offset": "7", "Berth-Generation": "2" }),
    new Response("c"),
  ]);
  expect(await new Blob(await all(session.processes.output("p", { offset: "oldest" }))).text()).toBe("abc");
  expect(queries(requests)).toEqual(["", "?offset=9&generation=2"]);
});

test("long input goes in pieces, and only the last closes", async () => {
  const { session, requests } = answering([]);
  await session.processes.write("p", new Uint8Array(2 << 20), { close: true });
  expect(queries(requests).map((query) => query.replace(/.*?&/, ""))).toEqual([
    "offset=0",
    "offset=1048576&close=true",
  ]);
});

test("a list goes on past an empty page", async () => {
  const { client, requests } = answering([
    json({ sessions: [], next_cursor: "c" }),
    json({ sessions: [{ id: "s_1" }] }),
  ]);
  expect(await all(client.sessions.list())).toEqual([{ id: "s_1" }]);
  expect(queries(requests)[1]).toContain("cursor=c");
});

test("events resume after the last whole one, until that cannot help", async () => {
  const first = broken(': hello\nid: 0\n\nid: 1\ndata: {"id":"a"}\n\nid: 2\ndata: {"id":"b"}\n');
  const { client, requests } = answering([
    first,
    new Response('id: 2\ndata: {"id":"b"}\n\n'),
    problem(403, "forbidden"),
  ]);
  const seen: string[] = [];
  const follow = async () => {
    for await (const { id } of await client.events()) seen.push(id);
  };
  await expect(follow()).rejects.toMatchObject({ code: "forbidden" });
  expect([seen, queries(requests)]).toEqual([
    ["a", "b"],
    ["", "?after=1", "?after=2"],
  ]);
});

test.each([
  ['{"problem":{"code":"build_failed","detail":"no"}}\n', "build_failed"],
  ["", "interrupted"],
])("a build reports progress, and then %j", async (ending, code) => {
  const { client, requests } = answering([new Response(`{"step":"apt"}\n{}\n${ending}`)]);
  const onProgress = vi.fn();
  await expect(client.templates.build("n", {}, { image: new Blob(["tar"]), onProgress })).rejects.toMatchObject({
    code,
  });
  expect(onProgress.mock.calls).toEqual([[{ step: "apt" }]]);
  expect([...(await requests[0].formData()).keys()]).toEqual(["recipe", "image"]);
});

test.each(["", "..", "a/b", "a?b", "x".repeat(65)])("the name %j is refused before any request", async (name) => {
  const { client, session, requests } = answering([]);
  expect(() => client.session(name)).toThrow(expect.objectContaining({ code: "invalid_request" }));
  await expect(session.processes.kill(name)).rejects.toMatchObject({ code: "invalid_request" });
  await expect(client.volumes.delete(name)).rejects.toMatchObject({ code: "invalid_request" });
  expect(requests).toEqual([]);
});

test.each([
  [" \n", "token_missing"],
  ["“quoted”", "token_invalid"],
])("the token %j is refused", (token, code) => {
  expect(() => answering([], { token })).toThrow(expect.objectContaining({ code }));
});

test("a token may be as long as the server takes", () => {
  expect(() => answering([], { token: "a".repeat(32 << 10) })).not.toThrow();
  expect(() => answering([], { token: "a".repeat((32 << 10) + 1) })).toThrow(/at most 32 KiB/);
});
