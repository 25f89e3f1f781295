// A Vite app in a preview, whose page follows changes to its files without loading again.

import assert from "node:assert/strict";
import { ask, inBrowser, settings } from "./browser.js";

await inBrowser(async (open) => {
  const { page } = await open(settings.link);
  const button = page.getByRole("button", { name: /^count is/i });
  await button.click();
  await page.evaluate(() => (globalThis.sameLoad = true));

  await ask("edit the app");
  await page.getByRole("heading", { name: "Edited through the API" }).waitFor();
  assert.match(await button.textContent(), /is 1$/);
  assert.equal(await page.evaluate(() => globalThis.sameLoad), true);
});
