const { Terminal } = require("@xterm/headless");
const { Unicode11Addon } = require("@xterm/addon-unicode11");

// newTerminal returns a terminal set up like the page's.
exports.newTerminal = ({ cols, rows }) => {
  const terminal = new Terminal({ cols, rows, scrollback: 1000, allowProposedApi: true, logLevel: "off" });
  terminal.loadAddon(new Unicode11Addon());
  terminal.unicode.activeVersion = "11";
  return terminal;
};
