// Another application's page: a terminal made of the client and xterm.js, for the session in its fragment.

import { FitAddon } from "@xterm/addon-fit";
import { Terminal } from "@xterm/xterm";
import "@xterm/xterm/css/xterm.css";
import { bindTerminal, Client } from "../../client/index.js";

const { url, token, session } = Object.fromEntries(new URLSearchParams(window.location.hash.slice(1)));
const client = new Client({ url, token });
Object.assign(window, { Client, client });

if (session) {
  const terminal = new Terminal();
  const fit = new FitAddon();
  terminal.loadAddon(fit);
  terminal.open(document.getElementById("terminal"));
  terminal.focus();

  const status = document.getElementById("status");
  const socket = client.session(session).connect({
    onChange({ state, session }) {
      status.textContent = status.dataset.state = state === "open" ? session.state : state;
    },
  });
  const size = fit.proposeDimensions();
  const shell = socket.start({ id: "main", pty: size }, { screen: true, size });
  window.shell = shell;
  addEventListener("resize", () => shell.resize(fit.proposeDimensions()));
  void bindTerminal(shell, terminal);
}
