// The scenario that every SDK runs for e2e/fast/sdk_test.go, which sets BERTH_URL, BERTH_TOKEN and CUT_URL.
// Node 20 cannot parse `await using`, so `within` does by hand what that does.

import assert from "node:assert/strict";
import process from "node:process";
import { BerthError, Client } from "../client/dist/node.js";

async function within(resource, use) {
  try {
    await use(resource);
  } finally {
    await (resource[Symbol.asyncDispose] ?? resource[Symbol.dispose]).call(resource);
  }
}

const lines = (from, to) => Array.from({ length: to - from + 1 }, (_, i) => `${from + i}\n`).join("");

async function stream(session, socket) {
  const cat = socket.start({ command: "cat", stdin: true });
  const events = cat[Symbol.asyncIterator]();
  let output = "";
  const readUntil = async (done) => {
    for (;;) {
      const { value: event } = await events.next();
      if (event.type === "stdout") output += new TextDecoder().decode(event.data);
      if (done(event)) return event;
    }
  };
  const echo = (from, to) => {
    cat.write(lines(from, to));
    return readUntil(() => output.endsWith(`\n${to}\n`));
  };
  await echo(1, 100);
  assert.ok((await fetch(process.env.CUT_URL)).ok);
  await echo(101, 200);
  assert.equal((await session.pause()).state, "paused");
  await echo(201, 300);
  cat.closeInput();
  assert.equal((await readUntil(({ type }) => type === "exit")).process.exit_code, 0);
  assert.equal(output, lines(1, 300));
  console.log("stream 1..300 once");
}

const session = await new Client().sessions.create({ metadata: { sdk: "typescript" } });
await within(session, async () => {
  const result = await session.run("echo out; echo err >&2; exit 3");
  console.log(`result ${result.exit_code} ${result.stdout.trim()} ${result.stderr.trim()}`);

  await session.files.write("greeting.txt", "héllo");
  console.log("file", await session.files.readText("greeting.txt"));

  await within(session.connect(), (socket) => stream(session, socket));

  const missing = await session.files.read("missing.txt").catch((error) => error);
  assert.ok(missing instanceof BerthError);
  console.log("error", missing.code);

  await within(await session.fork(), async (fork) => console.log("fork", await fork.files.readText("greeting.txt")));

  await session.processes.start({ command: "python3 -m http.server $PORT", restart: "on_failure" });
  const resized = await session.update({ env: { PORT: "8123" }, limits: { memory_mib: 512 }, restart: true });
  await session.waitForPort(8123, { timeout: "5m" });
  assert.deepEqual([resized.limits.memory_mib, await session.ports()], [512, [8123]]);
});
console.log("state", (await session.get()).state);
