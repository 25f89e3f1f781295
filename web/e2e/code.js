// What e2e/fast/code_clients_test.go has this SDK do. That sets BERTH_URL, BERTH_TOKEN and CUT_URL.

import process from "node:process";
import { Client } from "../client/dist/node.js";

const say = (...words) => process.stdout.write(`${words.join(" ").trim()}\n`);
const waits = "runs=$((runs + 1)); echo before; until [ -e go ]; do sleep 0.05; done; echo after";

const session = await new Client().sessions.create();
const { name: context } = await session.contexts.create({ language: "bash" });
const told = [];
const cutOnce = async (text) => {
  if (told.push(text) > 1) return;
  await globalThis.fetch(process.env.CUT_URL);
  await session.run("touch go");
};
await session.runCode(waits, { context, onStdout: cutOnce });
say("told", ...told.join("").split("\n"));

const stop = new globalThis.AbortController();
const giveUp = { context, signal: stop.signal, onStdout: () => stop.abort("gave up") };
await session.runCode("echo begun; sleep 1000", giveUp).catch(say);
say("runs", (await session.runCode("echo $runs", { context })).stdout);
await session.contexts.restart(context);
say("forgot", (await session.runCode("echo ${runs-none}", { context })).stdout);
await session.contexts.delete(context);
say("contexts", (await session.contexts.list()).length);
await session.delete();
