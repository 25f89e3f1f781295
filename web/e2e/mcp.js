// Uses Berth's tools as an assistant would, through the protocol's official client, over both transports.
import process from "node:process";
import assert from "node:assert/strict";
import fs from "node:fs";
import os from "node:os";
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

  const refusal = async (name, args) => {
    const { isError, content } = await attempt(name, { session, ...args });
    assert.ok(isError, content[0].text);
    return content[0].text;
  };
  const files = { ".gitignore": "*.log\n", "a.log": "needle\n", "src/a.py": "one\nneedle\nneedle\ntwo\n" };
  await call("write_files", { session, files: Object.entries(files).map(([name, content]) => ({ path: `p/${name}`, content })) });
  assert.equal(await call("find_files", { session, globs: ["*.{py,log}"] }), '"/workspace/p/src/a.py" 22 bytes');
  assert.match(await call("list_files", { session, path: "p", depth: 2 }), /a.log" 7 bytes\n.*src" folder\n.*src\/a.py"/);
  assert.equal(await call("search_files", { session, path: "p", pattern: "needle", context: 1 }),
    '"/workspace/p/src/a.py"\n1-one\n2:needle\n3:needle\n4-two');
  assert.equal(await call("read_folder", { session, path: "p/src" }), `--- "/workspace/p/src/a.py", 22 bytes\n${files["src/a.py"]}`);
  const cursor = (await call("search_files", { session, path: "long", pattern: "00" })).match(/cursor (\S+)\]$/)[1];
  assert.match(await call("search_files", { session, path: "long", pattern: "00", cursor }), /^"\/workspace\/long"\n3003:3003\n/);

  const path = "p/src/a.py";
  const if_version = (await attempt("read_file", { session, path })).content[1].text.match(/^\[version (\w+)\]$/)[1];
  assert.match(await refusal("edit_file", { path, old: "needle", new: "" }), /many_matches/);
  assert.match(await call("edit_file", { session, path, old: "one", new: "1", if_version }), /20 bytes/);
  assert.match(await refusal("write_file", { path, content: "", if_version }), /file_changed/);
  assert.match(await refusal("write_file", { path, content: "", if_absent: true }), /file_changed/);
}

// These guests cannot be forked while a kernel runs, so cells have a session of their own.
const notebook = idIn(await remote.call("create_session", {}));
const cell = ({ call }, code) => call("run_code", { session: notebook, language: "javascript", code });
for (const [writer, reader] of [[local, remote], [remote, local]]) {
  await cell(writer, "var n = 41");
  assert.equal(await cell(reader, "console.log('so'); ++n"), "ok\n--- stdout ---\nso\n--- results ---\n42");
  assert.match(await cell(reader, "null.x"), /^error\n--- error ---\n[^]*TypeError/);
}

// Only a server that was given a folder copies files, and none from outside that folder.
const outer = fs.mkdtempSync(`${os.tmpdir()}/berth-mcp-`);
process.on("exit", () => fs.rmSync(outer, { recursive: true }));
fs.mkdirSync(`${outer}/shared`);
fs.symlinkSync("..", `${outer}/shared/up`);
const sharing = await connect(
  new StdioClientTransport({ command: BERTH_BINARY, args: ["mcp", "--folder", `${outer}/shared`], env: { BERTH_URL, BERTH_TOKEN } }));
assert.ok(!(await remote.client.listTools()).tools.some(({ name }) => name.endsWith("load_folder")));
await sharing.call("download_folder", { session, path: "p", local_path: "got" });
assert.deepEqual(fs.readdirSync(`${outer}/shared/got`), [".gitignore", "src"]);
await sharing.call("upload_folder", { session, path: "back", local_path: `${outer}/shared/got` });
assert.equal(await sharing.call("read_file", { session, path: "back/src/a.py" }), "1\nneedle\nneedle\ntwo\n");
for (const tool of ["upload_folder", "download_folder"]) {
  for (const local_path of ["..", "up", outer, ""]) {
    assert.ok((await sharing.attempt(tool, { session, path: "p", local_path })).isError, `${tool} ${local_path}`);
  }
}
assert.deepEqual(fs.readdirSync(outer), ["shared"]);
await sharing.client.close();

await remote.call("run_command", { session, command: String.raw`printf '\211PNG\r\n\032\n\0' >plot.png`, wait_seconds: 200 });
const fork = idIn(await remote.call("fork_session", { session }));
assert.equal((await remote.call("read_file", { session: fork, path: "plot.png" })).mimeType, "image/png");
assert.ok((await local.call("list_sessions", {})).includes(fork));
for (const id of [session, fork, notebook]) await remote.call("delete_session", { session: id });
assert.ok(!(await local.call("list_sessions", {})).includes(fork));
await Promise.all([local.client.close(), remote.client.close()]);
