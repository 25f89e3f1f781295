import { takeAddress } from "./address.js";
import { Page } from "./page.js";

const refreshInterval = 15_000;

const page = new Page();
page.open(takeAddress());
addEventListener("hashchange", () => page.open(takeAddress()));
addEventListener("focus", () => page.refresh());
setInterval(() => document.hidden || page.refresh(), refreshInterval);
