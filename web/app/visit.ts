import {
  type Attachment,
  type AttachmentEvent,
  BerthError,
  bindTerminal,
  type Client,
  type Process,
  type SessionSocket,
  type Size,
} from "../client/index.js";
import { hideCard, showExited, showProgress } from "./cards.js";
import { chooseTerminal, describeBytes, unusedTerminalName } from "./rules.js";
import type { Screen } from "./screen.js";
import { showToast } from "./toast.js";

export interface VisitHandlers {
  /** Something that the header shows has changed. */
  onChange(): void;
  /** The visit is over. Neither handler is called after this, or after `close`. */
  onFailure(error: BerthError): void;
}

/** One stay in one session: its socket, its list of terminals, and the one on the screen. */
export class Visit {
  readonly socket: SessionSocket;
  readonly #screen: Screen;
  readonly #handlers: VisitHandlers;
  readonly #wanted: string;
  #processes: Process[] = [];
  #attachment: Attachment | undefined;
  #obstacle: string | undefined;
  #choosing = false;
  #closed = false;

  constructor(
    readonly client: Client,
    readonly session: string,
    terminal: string | undefined,
    screen: Screen,
    handlers: VisitHandlers,
  ) {
    this.#screen = screen;
    this.#handlers = handlers;
    this.#wanted = terminal ?? "main";
    this.socket = client.session(session).connect({ onChange: () => this.#socketChanged() });
  }

  get terminal(): string | undefined {
    return this.#attachment?.id;
  }

  /** Why the session cannot take what was typed just now. The server keeps it, and goes on trying. */
  get obstacle(): string | undefined {
    return this.#obstacle;
  }

  /** The running terminals, and the one on the screen. */
  get terminals(): string[] {
    const ids = this.#processes
      .filter(({ id, pty, status }) => pty && (status === "running" || id === this.terminal))
      .map(({ id }) => id);
    return this.terminal && !ids.includes(this.terminal) ? [...ids, this.terminal] : ids;
  }

  close(): void {
    this.#closed = true;
    this.socket.close();
  }

  resize(size: Size): void {
    this.#attachment?.resize(size);
  }

  /** Learns of terminals that others have started or ended. */
  async refresh(): Promise<void> {
    this.#processes = await this.client.session(this.session).processes.list();
    if (this.#closed) return;
    if (!this.#attachment) this.#choose(this.#wanted);
    this.#handlers.onChange();
  }

  async newTerminal(): Promise<void> {
    await this.refresh();
    if (!this.#closed) this.openTerminal(unusedTerminalName(this.#processes));
  }

  openTerminal(id: string): void {
    this.#attachment?.detach();
    hideCard();
    const terminal = this.#screen.open(this.socket.readOnly);
    const size = this.#screen.fittedSize();
    const attachment = this.socket.readOnly
      ? this.socket.attach(id, { screen: true })
      : this.socket.start({ id, pty: size }, { screen: true, size });
    this.#attachment = attachment;
    const current = () => this.#attachment === attachment && !this.#closed;
    bindTerminal(attachment, terminal, (event) => current() && this.#report(event)).catch(
      (thrown) => current() && this.#fail(thrown),
    );
    this.#handlers.onChange();
    this.#screen.focus();
  }

  #choose(wanted: string): void {
    const id = chooseTerminal(this.#processes, wanted, this.socket.readOnly);
    if (id) this.openTerminal(id);
    else showProgress("Nothing to watch yet", "This session has no running terminal. One will appear here when it starts.");
  }

  #socketChanged(): void {
    if (this.#closed) return;
    if (this.socket.state === "closed") return this.#fail(this.socket.error);
    if (this.socket.session?.state === "running") this.#obstacle = undefined;
    if (this.socket.state === "open" && !this.#attachment && !this.#choosing) {
      this.#choosing = true;
      this.refresh()
        .catch((thrown) => this.#fail(thrown))
        .finally(() => (this.#choosing = false));
    }
    this.#handlers.onChange();
  }

  #report(event: AttachmentEvent): void {
    switch (event.type) {
      case "attached":
        return this.#record(event.process);
      case "gap":
        return showToast("warning", `Missed ${describeBytes(event.missed)} of output, which is no longer kept.`);
      case "problem":
        if (event.error.problem?.status === 503) return this.#setObstacle(event.error.message);
        if (event.error.code !== "process_ended") showToast("error", event.error.message);
        return;
      case "stdout":
        return this.#setObstacle(undefined);
      case "exit": {
        this.#record(event.process);
        const run = () => {
          hideCard();
          this.newTerminal().catch((thrown) => this.#fail(thrown));
        };
        return showExited(event.process, this.socket.readOnly ? [] : [{ label: "Start a new shell", run }]);
      }
    }
  }

  #setObstacle(obstacle: string | undefined): void {
    if (obstacle === this.#obstacle) return;
    this.#obstacle = obstacle;
    this.#handlers.onChange();
  }

  #record(process: Process): void {
    const at = this.#processes.findIndex(({ id }) => id === process.id);
    this.#processes[at < 0 ? this.#processes.length : at] = process;
    this.#handlers.onChange();
  }

  #fail(thrown: unknown): void {
    if (this.#closed) return;
    this.close();
    this.#handlers.onFailure(BerthError.from(thrown));
  }
}
