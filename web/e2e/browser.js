// Runs one browser test for e2e/browser_test.go, which passes its settings as JSON in the first argument.

import assert from "node:assert/strict";
import process from "node:process";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";
import { Tab } from "./tab.js";

/** Has chromium, patience (in ms), screenshot (a path's beginning), url, token, and whatever the test adds. */
export const settings = JSON.parse(process.argv[2]);

const flags = [
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
  "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE *.localhost, EXCLUDE 127.0.0.1",
];

const answers = createInterface({ input: process.stdin })[Symbol.asyncIterator]();

/** Has the Go test do one of the things that it offers, and waits until it has. */
export async function ask(favour) {
  console.log(favour);
  assert.equal((await answers.next()).value, "done");
}

/** Calls the API as the session's owner, from outside the browser. */
export async function api(method, path, body) {
  const response = await fetch(`${settings.url}/v1/sessions${path}`, {
    method,
    headers: { Authorization: `Bearer ${settings.token}`, "Content-Type": "application/json", Connection: "close" },
    body: JSON.stringify(body),
  });
  const text = await response.text();
  assert.ok(response.ok, `${method} ${path}: ${text}`);
  return text && JSON.parse(text);
}

/**
 * Runs `test`, giving it a function that opens an address in a tab with storage of its own. The test
 * also fails if any tab complained. A failure leaves a screenshot of each tab.
 */
export async function inBrowser(test) {
  const browser = await chromium.launch({ executablePath: settings.chromium, args: flags });
  const tabs = [];
  const open = async (address, { alsoReaches, expectErrors, ...options } = {}) => {
    const context = await browser.newContext({
      viewport: { width: 1000, height: 600 },
      permissions: ["clipboard-read", "clipboard-write"],
      reducedMotion: "reduce", // a spinner costs a browser without a GPU much of a core
      ...options,
    });
    context.setDefaultTimeout(settings.patience);
    const tab = new Tab(await context.newPage(), [address, alsoReaches ?? address], settings.patience);
    tabs.push(tab);
    tab.expectErrors(expectErrors);
    await tab.visit(address);
    return tab;
  };
  try {
    await test(open);
    assert.deepEqual(tabs.flatMap((tab) => tab.complaints), []);
  } catch (error) {
    process.exitCode = 1;
    console.error(error, tabs.flatMap((tab) => tab.complaints));
    await Promise.allSettled(tabs.map(({ page }, i) => page.screenshot({ path: `${settings.screenshot}-${i + 1}.png` })));
  }
  await browser.close();
  process.exit();
}
