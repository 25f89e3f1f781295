// What the SDK does with its own values, and with many calls at once. e2e/files.js has those that need a server.

import { expect, test } from "vitest";
import type { Client, SessionHandle } from "../index.js";
import { answering, problem } from "./server.js";

const idempotencyKey = "shared";
const forks = (client: Client, options = {}) => client.session("s").forks({ count: 1 }, options).then(([fork]) => fork);

test.each<[string, boolean, (client: Client) => SessionHandle | Promise<SessionHandle>]>([
  ["session(id)", false, (c) => c.session("s")],
  ["create with a key", false, (c) => c.sessions.create({}, { idempotencyKey })],
  ["fork with a key", false, (c) => c.session("s").fork({}, { idempotencyKey })],
  ["forks with a key", false, (c) => forks(c, { idempotencyKey })],
  ["create", true, (c) => c.sessions.create()],
  ["create from a snapshot", true, (c) => c.sessions.create({ snapshot: "n" })],
  ["fork", true, (c) => c.session("s").fork()],
  ["forks", true, (c) => forks(c)],
])("disposing of the handle from %s deletes: %s", async (_, deletes, obtain) => {
  const { client, requests } = answering([Response.json({ id: "s_2", sessions: [{ id: "s_2" }] })]);
  await (await obtain(client))[Symbol.asyncDispose]();
  expect(requests.some(({ method }) => method === "DELETE")).toBe(deletes);
});

test.each([["4755", "4755"], [0o1777, "1777"], [0o100644, "644"]])("the mode %j is sent as %s", async (mode, sent) => {
  const { session, requests } = answering([]);
  await session.files.write("a", "", { mode });
  await session.files.mkdir("a", { mode });
  expect(requests.map(({ url }) => new URL(url).searchParams.get("mode"))).toEqual([sent, sent]);
});

test.each([{ mode: 755 }, { ifVersion: "" }])("a write with %j is refused", async (options) => {
  await expect(answering([]).session.files.write("a", "", options)).rejects.toMatchObject({ code: "invalid_request" });
});

test("an upload of a download, and what depends on a file's content, are sent once", async () => {
  async function* download() {
    yield new Uint8Array(1);
  }
  const { session, requests } = answering(Array.from({ length: 4 }, () => problem(503, "unavailable")));
  const { files } = session;
  const results = await Promise.allSettled([
    files.write("a", download()),
    files.write("a", "", { ifAbsent: true }),
    files.write("a", "", { ifVersion: "0".repeat(64) }),
    files.edit("a", { old: "b", new: "c" }),
  ]);
  expect([requests.length, ...results.map(({ status }) => status)]).toEqual([4, ...Array(4).fill("rejected")]);
});

test("a recipe's from names a template, and a template selects itself", async () => {
  const { client, requests } = answering([]);
  const template = { name: "data", version: 3, shared: false, env: { SECRET: "1" } };
  await client.templates.get("data:3");
  await client.templates.delete(template.name, template);
  expect(requests.map(({ url }) => url.replace(/.*\//, ""))).toEqual(["data?version=3", "data?version=3"]);
});
