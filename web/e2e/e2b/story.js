// A program for E2B, told with its JavaScript SDKs. Only variables lead it to Berth.
import { Buffer } from "node:buffer";
import { once } from "node:events";
import { get } from "node:http";
import process from "node:process";
import { text } from "node:stream/consumers";

import { Sandbox as Interpreter } from "@e2b/code-interpreter";
import { Sandbox, Template, Volume } from "e2b";

for (const name of ["E2B_API_URL", "E2B_SANDBOX_URL"]) {
  if (!process.env[name]?.startsWith("http://127.0.0.1:")) throw new Error(`${name} must be a gateway on this computer`);
}

async function commands(box) {
  console.log("home", (await box.commands.run("echo $USER $PWD $GREETING")).stdout.trim());
  const failure = await box.commands.run("whoami >&2; exit 3", { user: "root" }).catch((error) => error);
  console.log("failure", failure.exitCode, failure.stderr.trim());

  const screen = [];
  const terminal = await box.pty.create({ rows: 30, cols: 90, onData: (data) => screen.push(data) });
  await box.pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
  await terminal.wait();
  console.log("terminal", /30 90/.exec(Buffer.concat(screen).toString())?.[0]);
}

async function files(box) {
  await box.files.makeDir("notes");
  let saw;
  const seen = new Promise((resolve) => (saw = resolve));
  const watch = await box.files.watchDir("notes", saw);
  console.log("file", (await box.files.write("notes/a.txt", "héllo")).path);
  console.log("watched", (await seen).name);
  await watch.stop();
  const download = await fetch(await box.downloadUrl("notes/a.txt", { useSignatureExpiration: 600 }));
  console.log("signed", await download.text());
}

async function port(box) {
  const server = await box.commands.run("python3 -m http.server 8000", { background: true });
  await server.disconnect();
  await box.commands.run("until curl -s localhost:8000; do sleep 0.1; done");
  const request = get(`${process.env.E2B_API_URL}/notes/a.txt`, { headers: { host: box.getHost(8000) } });
  const [page] = await once(request, "response");
  console.log("host", await text(page));
}

async function life(box) {
  await box.pause();
  const listed = await Sandbox.list({ query: { metadata: { story: "javascript & co" } } }).nextItems();
  console.log("listed", listed.map((info) => info.state).join(), (await box.isRunning()) ? "running" : "stopped");
  const [fork] = await (await Sandbox.connect(box.sandboxId)).fork();
  console.log("fork", await fork.files.read("notes/a.txt"));
  await fork.kill();
}

async function templateAndVolume() {
  await Template.build(Template().fromTemplate("base").runCmd("echo built > made.txt"), "story-js");
  const volume = await Volume.create("story-js");
  await volume.writeFile("/kept.txt", "kept");
  const box = await Sandbox.create("story-js", { volumeMounts: { "/data": volume } });
  console.log("template", (await box.commands.run("cat made.txt /data/kept.txt | xargs")).stdout.trim());
  await box.kill();
}

async function notebook() {
  const box = await Interpreter.create();
  await box.runCode("import pandas as pd; sales = pd.DataFrame({'amount': [10, 32]})");
  await box.pause();
  await box.connect();
  console.log("table", (await box.runCode("sales")).results[0].data.amount.join(" "));
  const [chart] = (await box.runCode("import matplotlib.pyplot as plt; sales.plot(); plt.show()")).results;
  console.log("chart", Buffer.from(chart.png, "base64").toString("ascii", 1, 4));
  console.log("error", (await box.runCode("1 / 0")).error.name);
  await box.kill();
}

const sandbox = await Sandbox.create({ envs: { GREETING: "hi" }, metadata: { story: "javascript & co" } });
for (const chapter of [commands, files, port, life]) await chapter(sandbox);
await sandbox.kill();
await templateAndVolume();
await notebook();
