// The console's flows, on one session and its fork, and then the IDE example in the same browser.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { readFile } from "node:fs/promises";
import { api, inBrowser, settings } from "./browser.js";
import { useTheIDE } from "./ide.js";

/** It is a session's name, a file's name and part of a command. As markup it would break the page's policy. */
const hostile = `<img src=x onerror="alert(1)">&amp;`;

const view = (tab, name) => tab.page.locator("#views").getByText(name).click();
/** A tab is replaced when it gains its badge, which would lose a click that is half made. */
const badge = (tab, id) => tab.page.locator(`#views [data-key="${id}"] .badge`).waitFor();
const shows = (tab, text, within = "#panel") => tab.page.locator(within).getByText(text).first().waitFor();
const currentSession = (tab) => new URLSearchParams(new URL(tab.page.url()).hash.slice(1)).get("session");
const run = (id, command) => api("POST", `/${id}/processes?wait=true`, { command });

async function answer(tab, button, fields = {}) {
  for (const [label, value] of Object.entries(fields)) await tab.page.locator("dialog").getByLabel(label).fill(value);
  await tab.page.locator("dialog").getByRole("button", { name: button }).click();
}

async function fromMenu(tab, item, button, fields) {
  await tab.button("More actions").click();
  await tab.page.locator("#menu").getByText(item).click();
  await answer(tab, button, fields);
  await tab.page.locator("dialog").waitFor({ state: "detached" });
}

async function create(tab) {
  await tab.card("deleted");
  await tab.page.locator("#new-session").click();
  await tab.page.keyboard.press("Escape");
  await tab.page.locator("dialog").waitFor({ state: "detached" });
  await tab.page.keyboard.press("Enter"); // the focus is back on the button
  await tab.page.getByLabel("Template").selectOption("default");
  await tab.page.getByLabel("Sleep when idle").selectOption("Never");
  tab.expectErrors(/status of 400/);
  await answer(tab, "Create", { Name: hostile, "Allowed hosts": "not/a/host" });
  await shows(tab, "not/a/host", "dialog [role=alert]");
  await answer(tab, "Create", { "Allowed hosts": " one.test \n\n" });
  await tab.prompt();
  const session = await api("GET", `/${currentSession(tab)}`);
  assert.deepEqual([session.metadata, session.network], [{ name: hostile }, { allow: ["one.test"] }]);
  assert.equal(await tab.page.locator("h1").textContent(), hostile);
  await shows(tab, `${hostile}Set never to sleep`, "#sessions");
  return session.id;
}

async function useTerminals(tab) {
  await tab.run("echo needle; echo needle");
  await tab.page.keyboard.press("Control+Shift+F");
  await tab.type("needle");
  await shows(tab, "of 4", "#search");
  await tab.page.keyboard.press("Escape");
  await tab.page.evaluate(() => navigator.clipboard.writeText(""));
  await tab.page.keyboard.press("Control+Shift+C"); // the match is still selected
  await tab.button("New terminal").click();
  await tab.sees(/^.*\$$/);
  await tab.type("echo ");
  await tab.button("Paste").click();
  await tab.sees(/needle$/);
  assert.equal(await tab.run("-pasted"), "needle-pasted");
  await tab.page.keyboard.press("Control+Shift+ArrowUp");
  await tab.page.keyboard.press("ArrowLeft");
  await tab.page.keyboard.press("Enter");
  await tab.sees(/^needle\nneedle$/m);
}

async function moveFiles(tab, id) {
  await view(tab, "Files");
  await shows(tab, "This folder is empty");
  const dataTransfer = await tab.page.evaluateHandle((name) => {
    const dropped = new window.DataTransfer();
    dropped.items.add(new window.File(["dropped"], name));
    return dropped;
  }, hostile);
  await tab.page.locator(".files").dispatchEvent("drop", { dataTransfer });
  await tab.button(hostile).waitFor();
  await tab.page.locator("[type=file]").setInputFiles({ name: hostile, mimeType: "text/html", buffer: Buffer.from("héllo") });
  await answer(tab, "Replace");
  await shows(tab, "6 bytes");
  assert.equal((await run(id, `cat '${hostile}'`)).stdout, "héllo");
  const [download] = await Promise.all([tab.page.waitForEvent("download"), tab.button(hostile).click()]);
  assert.equal(await readFile(await download.path(), "utf8"), "héllo");
}

async function preview(tab, id) {
  // Closing a page can cut its request for an icon, which the server must outlive.
  const server = `perl -MIO::Socket::INET -e '$SIG{PIPE} = "IGNORE"; $s = IO::Socket::INET->new(LocalAddr => "127.0.0.1:8000", Listen => 5);
    while ($c = $s->accept) { $asked = <$c>; 1 while <$c> =~ /\\S/; print $c "HTTP/1.0 200 OK\\r\\n\\r\\nguest saw $asked"; close $c }'`;
  await api("POST", `/${id}/processes`, { command: server, background: true });
  const opens = async (click, text) => {
    const [page] = await Promise.all([tab.page.context().waitForEvent("page"), click()]);
    await page.getByText(text).waitFor();
    assert.match(new URL(page.url()).hostname, /^8000-.*\.localhost$/);
    await page.close();
  };
  await badge(tab, "previews");
  await view(tab, "Previews");
  await shows(tab, "Port 8000");
  await opens(() => tab.button("Open").click(), "guest saw GET / ");

  await view(tab, "Terminal");
  await tab.run("clear; echo http://localhost:8000/a?b=c");
  const row = await tab.page.locator(".xterm-rows > div").first().boundingBox();
  await tab.page.mouse.move(row.x + 30, row.y + 5);
  await tab.page.locator(".xterm-cursor-pointer").waitFor();
  await opens(() => tab.clickRow(0), "guest saw GET /a?b=c ");
}

/** The name is only looked up while it is refused, so nothing leaves the host. */
async function allowARefusedName(tab, id) {
  await run(id, "getent ahostsv4 two.test");
  await badge(tab, "network");
  await view(tab, "Network");
  await tab.button("Allow two.test").click();
  await shows(tab, "Allowed now");
  await tab.button("Remove one.test").click();
  await tab.button("Remove one.test").waitFor({ state: "detached" });
  assert.deepEqual((await api("GET", `/${id}`)).network, { allow: ["two.test"] });
}

async function lookWithoutWaking(tab, id) {
  await tab.button("Sleep now").click();
  await tab.state("asleep");
  await tab.page.setViewportSize({ width: 390, height: 700 });
  await tab.page.reload();
  await shows(tab, "two.test");
  await view(tab, "Terminal");
  await tab.sees(/localhost:8000/);
  await view(tab, "Previews");
  await shows(tab, "Opening it wakes the session");
  await view(tab, "Usage");
  await tab.page.locator(".chart .line").first().waitFor({ state: "attached" });
  await view(tab, "Activity");
  await shows(tab, `cat '${hostile}'`);
  await shows(tab, "Fell asleep");
  assert.ok(await tab.page.evaluate(() => document.documentElement.scrollWidth <= window.innerWidth));
  await view(tab, "Files");
  await shows(tab, "This session is asleep");
  const { events } = await api("GET", `/${id}/audit?kind=session.state`);
  assert.equal(events.at(-1).state, "paused");
  assert.equal((await api("GET", `/${id}`)).state, "paused");

  await tab.button("Wake and show files").click();
  await tab.button(hostile).waitFor();
  await tab.page.setViewportSize({ width: 1000, height: 600 });
}

/** The server's bucket works, so the session that the page polls is changed on its way. */
async function seeThatItIsNotStored(tab, id) {
  const path = `**/v1/sessions/${id}`;
  const since = new Date(Date.now() - 600_000).toISOString();
  const trouble = { reason: "store_failed", detail: hostile, stored_at: since, unstored_since: since };
  const json = { ...(await api("GET", `/${id}`)), ...trouble, kept_snapshot: "kept-1" };
  await tab.page.route(path, (route) => route.fulfill({ json }));
  await tab.page.locator("#hint.trouble", { hasText: `not being stored: ${hostile}` }).waitFor();
  await shows(tab, /last stored 1\d min ago · kept snapshot kept-1/, "header");
  await shows(tab, "Not being stored", "#sessions");
  await tab.page.unroute(path);
  await tab.page.locator("#hint.trouble").waitFor({ state: "detached" });
}

async function snapshotAndRollBack(tab) {
  await fromMenu(tab, "Take a snapshot", "Take snapshot", { Name: "from-the-console" });
  await tab.button(`Delete ${hostile}`).click();
  await answer(tab, "Delete");
  await shows(tab, "This folder is empty");
  await view(tab, "Snapshots");
  await tab.button("Roll back").click();
  await answer(tab, "Roll back");
  await shows(tab, "went back to an earlier state", "#toast");
  await view(tab, "Files");
  await tab.button(hostile).waitFor();
}

async function forkAndDelete(tab, id) {
  await fromMenu(tab, "Fork", "Fork", { Name: "the fork" });
  await shows(tab, "the fork", "h1");
  await tab.sees(/localhost:8000/);
  const fork = currentSession(tab);
  assert.equal((await api("GET", `/${fork}`)).parent, id);
  await fromMenu(tab, "Delete session", "Delete");
  await tab.card("deleted");
  await tab.page.locator("#sessions").getByText("the fork").waitFor({ state: "detached" });

  // A sleeping session with no terminal is not given one unasked.
  for (const terminal of ["main", "shell-2"]) await api("POST", `/${id}/processes/${terminal}/kill`);
  await api("POST", `/${id}/pause`);
  await tab.page.goto(`${settings.url}/#session=${id}&terminal=another`);
  await tab.card("asleep");
  assert.equal((await api("GET", `/${id}`)).state, "paused");
  await api("DELETE", `/${id}`);
}

await inBrowser(async (open) => {
  const tab = await open(`${settings.url}/#token=${settings.token}&session=s_none`);
  const id = await create(tab);
  await useTerminals(tab);
  await moveFiles(tab, id);
  await preview(tab, id);
  await allowARefusedName(tab, id);
  await lookWithoutWaking(tab, id);
  await seeThatItIsNotStored(tab, id);
  await snapshotAndRollBack(tab);
  await forkAndDelete(tab, id);
  await tab.page.close();
  await useTheIDE(open);
});
