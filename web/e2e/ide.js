// The example in examples/ide, run as its manual says.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import process from "node:process";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { api, settings } from "./browser.js";

export async function useTheIDE(open) {
  const server = spawn(process.execPath, [fileURLToPath(new URL("../examples/ide/server.js", import.meta.url))], {
    env: { BERTH_URL: settings.url, BERTH_TOKEN: settings.token },
    stdio: ["ignore", "pipe", "inherit"],
  });
  process.on("exit", () => server.kill());
  const [address] = await Promise.race([once(createInterface(server.stdout), "line"), once(server, "exit")]);
  assert.equal(address, "http://localhost:7690");

  const tab = await open(address, { alsoReaches: settings.url, expectErrors: /status of 404/ }); // main.sh, at first
  await tab.prompt();
  await tab.page.locator("#editor").fill("echo é $((6 * 7))");
  const { session, token } = await tab.page.evaluate(async () => (await fetch("/token", { method: "POST" })).json());
  await api("POST", `/${session}/pause`);
  await tab.page.getByText("paused", { exact: true }).waitFor();
  await tab.button("Save and run").click();
  await tab.sees(/^é 42$/m);

  await tab.page.reload();
  await tab.sees(/^é 42$/m);
  assert.equal(await tab.page.locator("#editor:enabled").inputValue(), "echo é $((6 * 7))");
  const refusal = await fetch(`${settings.url}/v1/sessions/${session}`, { method: "DELETE", headers: { Authorization: `Bearer ${token}` } });
  assert.equal(refusal.status, 403);
  assert.equal((await fetch(`${address}/token`, { method: "POST" })).status, 404);
  await api("DELETE", `/${session}`);
}
