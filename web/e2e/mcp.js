// Uses Berth's tools as an assistant would, through the protocol's official client, over both transports.
import process from "node:process";
import assert from "node:assert/strict";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const { BERTH_URL, BERTH_TOKEN, BERTH_BINARY } = process.env;

async function connect(transport) {
  const client = new Client({ name: "test", version: "1" });
  await client.connect(transport);
  const attempt = (name, args) => client.callTool({ name, arguments: args }, undefined, { timeout: 300_000 });
  const call = async (name, args) => {
    const { isError, content } = await attempt(name, args);
    assert.ok(!isError, `${name}: ${content[0].text}`);
    return content[0].text ?? content[0];
  };
  return { client, attempt, call };
}

const overHTTP = (token) =>
  new StreamableHTTPClientTransport(new URL("/mcp", BERTH_URL), { requestInit: { headers: { Authorization: `Bearer ${token}` } } });
await assert.rejects(connect(overHTTP("wrong")), /token_invalid/);

const local = await connect(new StdioClientTransport({ command: BERTH_BINARY, args: ["mcp"], env: { BERTH_URL, BERTH_TOKEN } }));
const remote = await connect(overHTTP(BERTH_TOKEN));
assert.deepEqual(await local.client.listTools(), await remote.client.listTools());

const idIn = (text) => text.match(/s_\w{20}/)[0];
const session = idIn(await local.call("create_session", { ttl: "1h" }));
for (const { call, attempt } of [local, remote]) {
  const run = (command, more) => call("run_command", { session, command, wait_seconds: 200, ...more });
  await call("write_file", { session, path: "bin/hi", content: "#!/bin/sh\necho héllo; echo oops >&2; exit 3\n", executable: true });
  assert.equal(await run("bin/hi"), "exit code 3\n--- stdout ---\nhéllo\n--- stderr ---\noops");

  const long = await run("seq 20000 | tee long");
  assert.ok(long.length < 17_000 && long.includes("omitted") && long.includes("\n20000\n"), long.slice(-200));
  const part = await call("read_file", { session, path: "long" });
  assert.match(part, /^1\n2\n[^]*read on with offset 32768\]$/);
  assert.equal(await call("read_file", { session, path: "long", offset: -6 }), "20000\n");
  assert.match(await call("list_files", { session, path: "." }), /"bin" folder\n.*"long" 108894 bytes/s);

  const running = await run("sleep 1000", { wait_seconds: 1 });
  const id = running.match(/^still running as process (\w+);/)[1];
  assert.equal(await call("kill_command", { session, process: id }), "did not finish: killed");

  const missing = await attempt("read_file", { session, path: "nothing" });
  assert.ok(missing.isError && missing.content[0].text.includes("file_not_found"), JSON.stringify(missing));
}

await remote.call("run_command", { session, command: String.raw`printf '\211PNG\r\n\032\n\0' >plot.png`, wait_seconds: 200 });
const fork = idIn(await remote.call("fork_session", { session }));
assert.equal((await remote.call("read_file", { session: fork, path: "plot.png" })).mimeType, "image/png");
assert.ok((await local.call("list_sessions", {})).includes(fork));
for (const id of [session, fork]) await remote.call("delete_session", { session: id });
assert.ok(!(await local.call("list_sessions", {})).includes(fork));
await Promise.all([local.client.close(), remote.client.close()]);
