// Reaches a preview with the TypeScript SDK, and then with Node's fetch alone, for e2e/fast/ports_test.go.

import console from "node:console";
import process from "node:process";
import { Client } from "../client/dist/node.js";

const preview = await new Client().session(process.env.SESSION).preview(8000);
const posted = await preview.fetch("/a%2Fb?x=1", { method: "POST", body: "sent" });
console.log(await posted.text());
const moved = await preview.fetch("/moved");
const followed = await preview.fetch(moved.headers.get("Location"));
console.log(moved.status, await followed.text());

const plain = await globalThis.fetch(preview.direct_url.replace("/?", "/moved?"), { headers: preview.direct_headers });
console.log(await plain.text());
