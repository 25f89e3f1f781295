// The page of a web IDE: an editor and a terminal on one session, which sleeps whenever the user is away.

import { Terminal } from "@xterm/xterm";
import { BerthAddon, Client } from "berth";

const [editor, status, problem] = ["editor", "status", "problem"].map((id) => document.getElementById(id));
const showProblem = (error) => (problem.textContent = error.message);

async function grant() {
  const response = await fetch("/token", { method: "POST" });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

async function start() {
  const { url, session: id, token } = await grant();
  const session = new Client({ url, token, tokenProvider: async () => (await grant()).token }).session(id);

  const terminal = new Terminal({ cols: 100, rows: 14 });
  terminal.open(document.getElementById("terminal"));
  const onChange = (socket) => (status.textContent = socket.state === "open" ? socket.session.state : socket.state);
  terminal.loadAddon(new BerthAddon(session, { onChange }));

  editor.value = await session.files.readText("main.sh").catch((error) => {
    if (error.code === "file_not_found") return 'echo "Hello from $(uname -sr)"\n';
    throw error;
  });
  editor.disabled = false;

  document.getElementById("run").onclick = () =>
    session.files.write("main.sh", editor.value).then(() => {
      problem.textContent = "";
      terminal.input("bash main.sh\r");
      terminal.focus();
    }, showProblem);
}

start().catch(showProblem);
