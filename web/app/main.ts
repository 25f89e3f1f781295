import { takeAddress } from "./address.js";
import { drawIcons } from "./icons.js";
import { Page } from "./page.js";

const refreshInterval = 15_000;

drawIcons();
const page = new Page();
page.open(takeAddress(location.href));
// The event comes a moment after the change, by when a render may have put the old place back in the address.
addEventListener("hashchange", ({ newURL }) => page.open(takeAddress(newURL)));
addEventListener("focus", () => page.refresh());
document.addEventListener("visibilitychange", () => page.refresh());
setInterval(() => page.refresh(), refreshInterval);
// A file that is dropped beside its target would otherwise replace the page.
for (const type of ["dragover", "drop"] as const) {
  addEventListener(type, (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault());
}
