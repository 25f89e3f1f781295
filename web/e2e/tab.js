import { setTimeout as sleep } from "node:timers/promises";

const hostOf = (address) => new URL(address.replace(/^blob:/, "")).host;

/** A browser tab with a terminal in #terminal and a state in #status, and the person in front of it. */
export class Tab {
  /** Console errors, uncaught exceptions, policy violations, and requests to hosts that the tab was not given. */
  complaints = [];
  /** Every WebSocket that the tab has opened. */
  sockets = [];
  #expected;
  #commands = 0;
  #patience;

  constructor(page, addresses, patience) {
    this.page = page;
    this.#patience = patience;
    const checkHost = (url) => addresses.map(hostOf).includes(hostOf(url)) || this.complaints.push(`request to ${url}`);
    page.on("request", (request) => checkHost(request.url()));
    page.on("websocket", (socket) => {
      this.sockets.push(socket);
      checkHost(socket.url());
    });
    page.on("pageerror", (error) => this.complaints.push(error.stack));
    page.on("console", (message) => {
      if (message.type() === "error" && !this.#expected?.test(message.text())) this.complaints.push(message.text());
    });
  }

  async visit(address) {
    await this.page.addInitScript(() =>
      addEventListener("securitypolicyviolation", (event) => console.error(`CSP violation: ${event.violatedDirective}`)),
    );
    await this.page.goto(address);
  }

  /** Chromium logs every failed request as an error. From now on, those that match are the test's own doing. */
  expectErrors(pattern) {
    this.#expected = pattern;
  }

  button(name) {
    return this.page.getByRole("button", { name, exact: true });
  }

  state(state) {
    return this.page.locator(`#status[data-state="${state}"]`).waitFor({ state: "attached" });
  }

  card(kind) {
    return this.page.locator(`#card[data-kind="${kind}"]`).waitFor();
  }

  /** Returns the visible rows, without the blanks at their ends and at the bottom. */
  async screen() {
    const rows = await this.page.locator("#terminal .xterm-rows > div").allTextContents();
    return rows.map((row) => row.replaceAll("\u00a0", " ").trimEnd()).join("\n").trimEnd();
  }

  /** Waits until the screen matches a pattern or equals a string, and returns the match. */
  async sees(wanted) {
    for (const deadline = Date.now() + this.#patience; ; await sleep(25)) {
      const screen = await this.screen();
      const match = typeof wanted === "string" ? screen === wanted : wanted.exec(screen);
      if (match) return match;
      if (Date.now() > deadline) throw new Error(`waited in vain for\n${wanted}\non the screen\n${screen}`);
    }
  }

  prompt() {
    return this.sees(/\$$/);
  }

  /** Presses keys wherever the focus is. A newline is Enter. */
  type(keys) {
    return this.page.keyboard.type(keys);
  }

  /** Runs a command line that prints one line, and returns that. */
  async run(line) {
    const mark = ++this.#commands;
    await this.type(`${line}; echo end ${mark}\n`);
    return (await this.sees(new RegExp(`(.*)\nend ${mark}\n.*\\$$`)))[1];
  }

  async paste(text) {
    await this.page.evaluate((text) => navigator.clipboard.writeText(text), text);
    await this.page.keyboard.press("Control+Shift+V");
  }

  /** Clicks the first cell of a row, counted from 0. */
  async clickRow(row) {
    const box = await this.page.locator("#terminal .xterm-rows > div").nth(row).boundingBox();
    await this.page.mouse.click(box.x + 2, box.y + box.height / 2);
  }
}
