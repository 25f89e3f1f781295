import { BerthError } from "./errors.js";
import type { AttachmentEvent } from "./events.js";
import type { SessionHandle } from "./session.js";
import type { SessionSocket, SocketOptions } from "./socket.js";
import { bindTerminal, type TerminalLike } from "./terminal.js";
import type { ProcessRequest, Size } from "./types.js";

export interface AddonOptions extends SocketOptions {
  /** What to start, unless its id exists. By default, the user's shell with the id "main". */
  process?: Omit<ProcessRequest, "pty">;
  /** Only attach, as a watch token must. */
  watch?: boolean;
  onEvent?: (event: AttachmentEvent) => void;
  /** Called when the terminal has lost its process for good. By default, the message is written to the terminal. */
  onError?: (error: BerthError) => void;
}

interface SizedTerminal extends TerminalLike, Readonly<Size> {
  onResize(listener: (size: Size) => void): { dispose(): void };
}

/** Makes an xterm.js terminal a session's shell: `terminal.loadAddon(new BerthAddon(session))`. */
export class BerthAddon {
  readonly #session: SessionHandle;
  readonly #options: AddonOptions;
  #socket: SessionSocket | undefined;

  constructor(session: SessionHandle, options: AddonOptions = {}) {
    this.#session = session;
    this.#options = options;
  }

  activate(terminal: SizedTerminal): void {
    const { process, watch, onEvent, onError } = this.#options;
    const socket = (this.#socket = this.#session.connect(this.#options));
    const id = process?.id ?? "main";
    const size = { cols: terminal.cols, rows: terminal.rows };
    const attachment = watch
      ? socket.attach(id, { screen: true })
      : socket.start({ ...process, id, pty: size }, { screen: true, size });

    // A size that came from the server is not sent back, or two viewers would answer each other for ever.
    let following = false;
    const resizes = terminal.onResize(({ cols, rows }) => following || attachment.resize({ cols, rows }));
    const follower: TerminalLike = {
      write: (data, done) => terminal.write(data, done),
      onData: (listener) => terminal.onData(listener),
      onBinary: (listener) => terminal.onBinary(listener),
      resize(cols, rows) {
        following = true;
        terminal.resize(cols, rows);
        following = false;
      },
    };
    const show = ({ message }: BerthError) =>
      terminal.write(new TextEncoder().encode(`\r\n[${message.replace(/\p{Cc}/gu, " ")}]\r\n`), () => undefined);
    bindTerminal(attachment, follower, onEvent)
      .catch((thrown) => (onError ?? show)(BerthError.from(thrown)))
      .finally(() => {
        resizes.dispose();
        socket.close();
      });
  }

  /** Closes the socket. The shell lives on. */
  dispose(): void {
    this.#socket?.close();
  }
}
