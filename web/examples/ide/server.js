// The back end of a web IDE. It alone has BERTH_TOKEN: the page gets a short-lived token for one session.
// docs/guide/terminal-in-your-page.md says how to run it.

import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { extname } from "node:path";
import process from "node:process";
import { Client } from "../../client/dist/node.js"; // "berth", once the package is installed

const origin = "http://localhost:7690";
const berth = new Client();

/** Finds or creates the user's session, and makes a token that can use it and nothing else. */
async function grant(user) {
  const metadata = { ide_user: user };
  const { value: found } = await berth.sessions.list({ metadata }).next();
  const session = found ? berth.session(found.id) : await berth.sessions.create({ metadata });
  const { token } = await session.mintToken({ scope: "attach", ttl: "10m" });
  return { url: process.env.BERTH_URL, session: session.id, token };
}

// A bundler would do this part.
const types = { ".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".mjs": "text/javascript" };
const files = {
  "/": "index.html",
  "/page.js": "page.js",
  "/xterm.js": "../../node_modules/@xterm/xterm/lib/xterm.mjs",
  "/xterm.css": "../../node_modules/@xterm/xterm/css/xterm.css",
};

async function answer({ method, url, headers }) {
  if (method === "POST" && url === "/token" && headers.origin === origin) {
    // Your own sign-in says who the user is.
    return [200, "application/json", JSON.stringify(await grant("demo"))];
  }
  const file = /^\/berth\/\w+\.js$/.test(url) ? url.replace("/berth", "../../client/dist") : files[url];
  if (!file) return [404, "text/plain", "Not found"];
  return [200, types[extname(file)], await readFile(new URL(file, import.meta.url))];
}

createServer(async (request, response) => {
  const [status, type, body] = await answer(request).catch((error) => [500, "text/plain", error.message]);
  response.writeHead(status, { "Content-Type": type }).end(body);
}).listen(7690, "127.0.0.1", () => console.log(origin));
