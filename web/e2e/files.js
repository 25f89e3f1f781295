// File tools, round trips and fan-out against a real server, for e2e/fast/sdk_files_test.go.

import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import fs from "node:fs";
import process from "node:process";
import { Client, IncompleteError } from "../client/dist/node.js";

const [local] = process.argv.slice(2);
const client = new Client();
const session = await client.sessions.create({ network: { allow: ["*.example.test:443"] }, idle_timeout: "90m" });
const { files } = session;

async function names(entries) {
  const all = [];
  for await (const { path } of entries) all.push(path.replace("/workspace/project/", ""));
  return all;
}

async function folders() {
  const big = randomBytes(1 << 20);
  for (const folder of ["src", "empty"]) fs.mkdirSync(`${local}/up/${folder}`, { recursive: true });
  for (const [name, content] of Object.entries({ ".gitignore": "*.log\n", "a.log": "", "src/é.py": "x = 1\ny = 1\n", big })) {
    fs.writeFileSync(`${local}/up/${name}`, content);
  }
  fs.symlinkSync("src/é.py", `${local}/up/link`);
  fs.chmodSync(`${local}/up/big`, 0o750);
  await files.uploadFolder(`${local}/up`, "project");
  const everything = [".gitignore", "a.log", "big", "empty", "link", "src", "src/é.py"];
  assert.deepEqual(await names(files.list("project", { recursive: true })), everything);
  assert.deepEqual(await names(files.list("project", { depth: 1 })), everything.slice(0, -1));

  await files.downloadFolder("project", `${local}/down`, { exclude: "src", gitignore: true });
  assert.deepEqual(fs.readdirSync(`${local}/down`).sort(), [".gitignore", "big", "empty", "link"]);
  assert.ok(fs.readFileSync(`${local}/down/big`).equals(big));
  assert.equal(fs.statSync(`${local}/down/big`).mode & 0o777, 0o750);
  assert.equal(fs.readlinkSync(`${local}/down/link`), "src/é.py");

  await session.run("mkdir -p part/shut && echo 1 >part/a && echo 2 >part/z && chmod 0 part/a part/shut");
  const incomplete = (error) => error instanceof IncompleteError && error.message.includes("/workspace/part/shut");
  await assert.rejects(files.downloadFolder("part", `${local}/part`), incomplete);
  await assert.rejects(names(files.find("*", { path: "part" })), incomplete);
  assert.equal(fs.readFileSync(`${local}/part/z`, "utf8"), "2\n");
}

async function tools() {
  const path = "project";
  assert.deepEqual(await names(files.find("*.{py,log}", { path })), ["src/é.py"]);
  assert.deepEqual(await names(files.find(["*.py", "*.log"], { path, gitignore: false, exclude: "src" })), ["a.log"]);
  const options = { path, regex: true, ignoreCase: true, glob: "*.py", context: 1, limit: 1 };
  const { matches: [match], next_cursor } = await files.search("^[XY] =", options);
  assert.deepEqual([match.line, match.text, match.after], [1, "x = 1", ["y = 1"]]);
  assert.equal((await files.search("^[XY] =", { ...options, cursor: next_cursor })).matches[0].line, 2);

  const { content, version } = await files.readVersioned(match);
  assert.equal(version, createHash("sha256").update(content).digest("hex"));
  assert.equal((await files.stat(match, { version: true })).version, version);
  await assert.rejects(files.edit(match, { old: "= 1", new: "= 2" }), { code: "many_matches" });
  await assert.rejects(files.edit(match, { old: "z", new: "" }), { code: "no_match" });
  const edited = await files.edit(match, { old: "x = 1\n", new: "" }, { ifVersion: version });
  await assert.rejects(files.write(match, "lost", { ifVersion: version }), { code: "file_changed" });
  await assert.rejects(files.write(match, "lost", { ifAbsent: true }), { code: "file_changed" });
  assert.equal(await files.readText(match), "y = 1\n");
  await files.write(match, "z", { ifVersion: edited.version });
  await files.write("new", "z", { ifAbsent: true });
}

async function roundTrips() {
  await session.run("echo text >m && chmod 4755 m");
  const info = await files.stat("m");
  assert.equal((await files.write("copy", files.stream(info), { mode: info.mode })).mode, "4755");
  await assert.rejects(files.write("copy", files.stream("missing")), { code: "file_not_found" });
  assert.equal(await files.readText("copy"), "text\n");
  await files.uploadArchive("twin", files.downloadArchive("project"));
  assert.equal(await files.readText("twin/link"), "z");

  const { limits, network, idle_timeout, job_timeout, checkpoint_interval } = await session.get();
  assert.deepEqual((await session.update({ limits, network, idle_timeout, job_timeout, checkpoint_interval })).limits, limits);
  const volume = await client.volumes.create({ name: "first", size_mib: 16 });
  assert.equal((await client.volumes.create({ ...volume, name: "second" })).size_mib, 16);
  const { tenants } = new Client({ token: process.env.OPERATOR_TOKEN });
  const tenant = await tenants.set("edited", { max_ttl: "90m" });
  assert.equal((await tenants.set(tenant.name, { ...tenant, quotas: { running: 1 } })).max_ttl, tenant.max_ttl);
}

async function fanOut() {
  const numbers = Array.from({ length: 100 }, (_, n) => String(n));
  await Promise.all(numbers.map((n) => files.write(`many/${n}`, n)));
  const results = await Promise.all(numbers.map((n) => session.run(["cat", `many/${n}`])));
  assert.deepEqual(results.map(({ stdout }) => stdout), numbers);
}

await client.session(session.id)[Symbol.asyncDispose]();
for (const part of [folders, tools, roundTrips, fanOut]) await part();
await session[Symbol.asyncDispose]();
assert.equal((await session.get()).state, "terminated");
console.log("done");
