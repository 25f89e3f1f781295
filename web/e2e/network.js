import { once } from "node:events";
import { connect, createServer } from "node:net";

/** A way to the gateway, on loopback, that a test can break. */
export class Network {
  url;
  #sockets = new Set();
  #down = false;
  #trap;

  static async to(gateway) {
    const network = new Network();
    const server = createServer((browser) => network.#carry(browser, new URL(gateway)));
    await once(server.listen(0, "127.0.0.1"), "listening");
    network.url = `http://127.0.0.1:${server.address().port}`;
    return network;
  }

  /** Goes down when the gateway sends this text, which is lost on the way. Resolves then. */
  failAt(text) {
    return new Promise((resolve) => (this.#trap = { text, resolve }));
  }

  mend() {
    this.#down = false;
  }

  #carry(browser, { hostname, port }) {
    if (this.#down) return browser.destroy();
    const gateway = connect(Number(port), hostname);
    for (const [socket, other] of [[browser, gateway], [gateway, browser]]) {
      this.#sockets.add(socket.setNoDelay());
      socket.on("error", () => other.destroy());
      socket.on("close", () => {
        this.#sockets.delete(socket);
        other.end();
      });
    }
    browser.pipe(gateway);
    gateway.on("data", (data) => {
      if (!this.#trap || !data.includes(this.#trap.text)) return browser.write(data);
      this.#down = true;
      for (const socket of this.#sockets) socket.destroy();
      this.#trap.resolve();
      this.#trap = undefined;
    });
  }
}
