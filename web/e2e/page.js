// Berth's own page, on one session from signing in to deletion.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { api, inBrowser, settings } from "./browser.js";
import { loseTheNetwork, reloadInVim } from "./exercises.js";
import { Network } from "./network.js";

const { session, token } = settings;

async function signIn(tab) {
  await tab.card("signed-out");
  await tab.page.locator("#token").fill(` ${token} `);
  await tab.button("Sign in").click();
  await tab.prompt();
}

async function interrupt(tab) {
  await tab.type("clear; tr a-z A-Z\n");
  await tab.sees("");
  await tab.type("reading\n");
  await tab.sees(/^READING$/m);
  await tab.page.keyboard.press("Control+C");
  await tab.prompt();
  assert.equal(await tab.run("echo $?"), "130");
}

async function reloadAfterQuery(tab) {
  assert.match(await tab.run("printf '\\e[6n'; read -sd R at; echo; echo at ${at#*[}"), /^at \d+;1$/);
  const before = await tab.screen();
  for (let i = 0; i < 3; i++) {
    await tab.page.reload();
    await tab.sees(before);
  }
  assert.equal(await tab.run("echo clean"), "clean");
}

async function lookWithoutWaking(tab, open) {
  await tab.type("clear\n");
  await tab.run("echo left here");
  const screen = await tab.screen();
  await tab.button("Share").click();
  await tab.page.getByText("Read-only link copied").waitFor();
  const link = await tab.page.evaluate(() => navigator.clipboard.readText());
  await tab.button("Sleep now").click();
  await tab.state("asleep");
  const asleep = await api("GET", `/${session}`);

  const fresh = await open(`${settings.url}/#token=${token}&session=${session}`);
  const watcher = await open(link);
  for (const viewer of [fresh, watcher]) {
    await viewer.sees(screen);
    await viewer.state("asleep");
  }
  await watcher.clickRow(0);
  await watcher.type("echo intruder\n");
  assert.equal(await watcher.button("New terminal").count(), 0);
  assert.deepEqual(await api("GET", `/${session}`), asleep);
  assert.equal(asleep.state, "paused");

  await fresh.run("echo owner");
  await watcher.sees(/^owner$/m);
  assert.doesNotMatch(await watcher.screen(), /intruder/);
  watcher.expectErrors(/status of 401/); // it may refresh its list of terminals before its socket tells it
  await api("DELETE", `/${session}/tokens`);
  await watcher.page.getByText("This link was revoked").waitFor();
  await Promise.all([fresh.page.close(), watcher.page.close()]);
}

async function downloadRecording(tab) {
  const [download] = await Promise.all([tab.page.waitForEvent("download"), tab.button("Download recording").click()]);
  const [header, ...events] = (await readFile(await download.path(), "utf8")).trim().split("\n").map(JSON.parse);
  assert.equal(header.version, 2);
  assert.match(events.map(([, , data]) => data).join(""), /left here\r\n/);
}

async function exitAndDelete(tab) {
  await tab.type("exit 7\n");
  await tab.card("exited");
  await tab.page.getByText("exit code 7").waitFor();
  await tab.button("Start a new shell").click();
  await tab.sees(/^.*\$$/);
  assert.equal(await tab.run("head -1 notes"), "one");
  await api("DELETE", `/${session}`);
  await tab.card("deleted");
}

await inBrowser(async (open) => {
  const network = await Network.to(settings.url);
  const tab = await open(`${network.url}/#session=${session}`);
  await signIn(tab);
  await reloadInVim(tab);
  await interrupt(tab);
  await reloadAfterQuery(tab);
  await lookWithoutWaking(tab, open);
  await downloadRecording(tab);
  await loseTheNetwork(tab, network);
  await exitAndDelete(tab);
});
