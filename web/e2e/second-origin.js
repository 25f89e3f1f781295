// The client and xterm.js on a page that the gateway does not serve.

import assert from "node:assert/strict";
import { fileURLToPath } from "node:url";
import { build, preview } from "vite";
import { api, inBrowser, settings } from "./browser.js";
import { loseTheNetwork, reloadInVim } from "./exercises.js";
import { Network } from "./network.js";

const { session, token } = settings;
const allowed = "http://localhost:7690";
const stranger = "http://127.0.0.1:7690";

async function servePage() {
  const config = {
    configFile: false,
    logLevel: "error",
    root: fileURLToPath(new URL("elsewhere", import.meta.url)),
    build: { outDir: settings.scratch, minify: false, target: "es2022" },
    preview: { host: "127.0.0.1", port: 7690, strictPort: true },
  };
  await build(config);
  await preview(config);
}

/** Opens a bare WebSocket from the tab, and returns whether it was greeted and how it closed. */
function socketEnding(tab, token) {
  const url = `${settings.url.replace("http", "ws")}/v1/sessions/${session}/socket`;
  return tab.page.evaluate(
    ([url, token]) =>
      new Promise((resolve) => {
        const socket = new WebSocket(url, ["berth.v1", `berth.token.${token}`]);
        let greeted = false;
        socket.onmessage = ({ data }) => (greeted ||= JSON.parse(data).type === "hello");
        socket.onclose = ({ code, reason }) => resolve({ greeted, code, reason });
      }),
    [url, token],
  );
}

/** Calls a method, such as "processes.get", on the page's handle of the session. An error comes back as its code and problem. */
function call(tab, method, ...args) {
  return tab.page.evaluate(
    ([session, [name, part], args]) => {
      const handle = window.client.session(session);
      return (part ? handle[part] : handle)[name](...args).catch(({ code, problem }) => ({ code, problem }));
    },
    [session, method.split(".").reverse(), args],
  );
}

async function useTheAPI(tab) {
  const updated = await call(tab, "update", { metadata: { name: "from afar" } });
  assert.deepEqual(updated.metadata, { name: "from afar" });
  await call(tab, "files.write", "afar.txt", "héllo");
  assert.equal(await call(tab, "files.readText", "afar.txt", { range: { start: 1 } }), "éllo");
  assert.deepEqual((await call(tab, "processes.list")).map(({ id }) => id), ["main"]);

  tab.expectErrors(/status of 40[04]/);
  const missing = await call(tab, "processes.get", "missing");
  assert.deepEqual([missing.code, missing.problem.status], ["process_not_found", 404]);
  const refused = await call(tab, "update", { idle_timeout: "soon" });
  assert.deepEqual([refused.code, refused.problem.fault], ["invalid_request", "caller"]);
}

async function signal(tab) {
  await tab.type("sh -c 'echo waiting; exec sleep 999'\n");
  await tab.sees(/^waiting$/m);
  const refusal = await tab.page.evaluate(() => window.shell.signal("NOPE").catch((error) => error.code));
  assert.equal(refusal, "invalid_request");
  await tab.page.evaluate(() => window.shell.signal("sigterm"));
  await tab.prompt();
  assert.equal(await tab.run("echo $?"), "143");
}

async function sleepAndWake(tab) {
  const pid = await tab.run("echo $$");
  const sockets = tab.sockets.length;
  assert.equal((await call(tab, "pause")).state, "paused");
  await tab.state("paused");
  assert.equal(await tab.run("echo $$"), pid);
  await tab.state("running");
  assert.equal(tab.sockets.length, sockets);
}

async function letATokenLapse(tab) {
  let brief, ending;
  // On a slow machine, the first token may lapse before its socket is open.
  for (let ttl = 2; ttl <= 32 && !ending?.greeted; ttl *= 2) {
    brief = await call(tab, "mintToken", { scope: "attach", ttl });
    ending = await socketEnding(tab, brief.token);
  }
  assert.deepEqual(ending, { greeted: true, code: 4401, reason: "token_expired" });
  assert.deepEqual(await socketEnding(tab, brief.token), { ...ending, greeted: false });
  tab.expectErrors(/status of 401/);
  const code = await tab.page.evaluate(
    ([options, session]) => new window.Client(options).session(session).get().catch((error) => error.code),
    [{ url: settings.url, token: brief.token }, session],
  );
  assert.equal(code, "token_expired");
}

async function beRefused(tab) {
  tab.expectErrors(/blocked by CORS policy|net::ERR_FAILED|WebSocket connection to .* failed.* 403/);
  assert.equal((await call(tab, "delete")).code, "connection_failed");
  assert.deepEqual(await socketEnding(tab, token), { greeted: false, code: 1006, reason: "" });
  assert.equal((await api("GET", `/${session}`)).state, "running");
}

await inBrowser(async (open) => {
  await servePage();
  const visit = (origin, fields) => open(`${origin}/#${new URLSearchParams(fields)}`, { alsoReaches: fields.url });
  const network = await Network.to(settings.url);
  const tab = await visit(allowed, { url: network.url, token, session });
  await tab.prompt();
  await reloadInVim(tab);
  await signal(tab);
  await sleepAndWake(tab);
  await useTheAPI(tab);
  await loseTheNetwork(tab, network);
  await letATokenLapse(await visit(allowed, { url: settings.url, token }));
  await beRefused(await visit(stranger, { url: settings.url, token }));
});
