// A preview in a cross-site frame, with third-party cookies blocked, and then in a tab.

import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdir, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import process from "node:process";
import { chromium } from "playwright-core";
import { api, settings } from "./browser.js";

const { session } = settings;
const link = async (port) => (await api("POST", `/${session}/previews`, { port })).url;

/** Opens a profile whose owner has blocked third-party cookies, in a browser that resolves only loopback's names. */
async function launch() {
  await mkdir(`${settings.scratch}/Default`);
  await writeFile(`${settings.scratch}/Default/Preferences`, JSON.stringify({ profile: { cookie_controls_mode: 1 } }));
  const context = await chromium.launchPersistentContext(settings.scratch, {
    executablePath: settings.chromium,
    viewport: { width: 1000, height: 600 },
    args: ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE *.localhost, EXCLUDE 127.0.0.1"],
  });
  context.setDefaultTimeout(settings.patience);
  return context;
}

/** Serves an empty page, which shows the cookies that it was sent and tries to set one for frames. */
async function serveEmbedder() {
  const server = createServer((request, response) => {
    response.setHeader("Content-Type", "text/html");
    response.setHeader("Set-Cookie", "third=party; Secure; SameSite=None");
    response.end(`<link rel="icon" href="data:,"><p>cookies: ${request.headers.cookie !== undefined}</p>`);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return server.address().port;
}

async function embed(page, src) {
  const element = await page.evaluateHandle((src) => document.body.appendChild(Object.assign(document.createElement("iframe"), { src })), src);
  return element.contentFrame();
}

/** Waits for the app to have used a script, a fetch and a WebSocket, and checks all that it could see. */
async function seeApp(frame, address) {
  const report = await frame.locator("pre").textContent();
  const seen = JSON.parse(report);
  assert.deepEqual([seen.greeting, seen.address, seen.cookies], ["hello", address, "app=1"]);
  for (const line of ["Host: localhost:8000", "Origin: http://localhost:8000", "Cookie: app=1", "sent"]) {
    assert.ok(seen.head.split("\r\n").includes(line), `${line} is not in ${seen.head}`);
  }
  assert.doesNotMatch(report, /berth|eyJ/);
}

async function test(page) {
  const port = await serveEmbedder();
  const [app, nextDoor, closed] = [await link(8000), await link(8002), await link(9)];
  const { origin } = new URL(app);
  await page.goto(`http://127.0.0.1:${port}/`);

  // An ordinary cookie is not kept in such a frame.
  const elsewhere = `http://localhost:${port}/`;
  for (let i = 0; i < 2; i++) {
    assert.equal(await (await embed(page, elsewhere)).locator("p").textContent(), "cookies: false");
  }

  assert.equal((await api("GET", `/${session}`)).state, "paused");
  const frame = await embed(page, `${app}&a=1#b`);
  await seeApp(frame, `${origin}/?a=1#b`);
  assert.equal((await api("GET", `/${session}`)).reason, "woken");

  // As a dev server's hot reload does.
  await Promise.all([frame.waitForNavigation(), frame.evaluate(() => window.location.reload())]);
  await seeApp(frame, `${origin}/?a=1#b`);

  // A neighbour in the same page has the cookie sent along, and is refused all the same.
  const neighbour = await embed(page, nextDoor);
  await neighbour.locator("pre").waitFor();
  const [answer] = await Promise.all([
    page.waitForResponse(`${origin}/mirror`),
    neighbour.evaluate((address) => fetch(address, { mode: "no-cors", credentials: "include" }).catch(() => {}), `${origin}/mirror`),
  ]);
  assert.equal(answer.status(), 403);
  const opened = await neighbour.evaluate(
    (address) => new Promise((resolve) => Object.assign(new WebSocket(address), { onopen: () => resolve(true), onerror: () => resolve(false) })),
    `${origin.replace("http", "ws")}/socket`,
  );
  assert.equal(opened, false);
  await (await embed(neighbour, origin)).getByText("origin_not_allowed").waitFor();

  await page.goto(app);
  await seeApp(page, `${origin}/`);
  await page.goto(closed);
  await page.getByRole("heading", { name: "Nothing is listening yet" }).waitFor();
}

const context = await launch();
const [page] = context.pages();
try {
  await test(page);
} catch (error) {
  process.exitCode = 1;
  console.error(error);
  await page.screenshot({ path: `${settings.screenshot}-1.png` });
}
await context.close();
process.exit();
