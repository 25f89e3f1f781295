import {
  type Attachment,
  type AttachmentEvent,
  BerthError,
  bindTerminal,
  type Process,
  type Session,
  type SessionHandle,
  type SessionSocket,
  type Size,
} from "../client/index.js";
import { hideCard, showExited, showNoTerminal, showProgress } from "./cards.js";
import { chooseTerminal, unusedTerminalName } from "./rules.js";
import type { Screen } from "./screen.js";
import { showToast } from "./toast.js";
import { describeBytes } from "./words.js";

/** The socket tells of a session's state, but not of its ports, its refusals or what keeps it awake. */
const pollInterval = 3000;

export interface VisitHandlers {
  /** Something that the page shows has changed. */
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
  readonly #mayWake: boolean;
  readonly #poller = setInterval(() => document.hidden || this.#polling || void this.poll(), pollInterval);
  #polling = false;
  #session: Session | undefined;
  #announced: Session | undefined;
  #covered = false;
  #offered = false;
  #processes: Process[] = [];
  #attachment: Attachment | undefined;
  #obstacle: string | undefined;
  #choosing = false;
  #closed = false;

  /** Unless `mayWake` is set, a sleeping session that has no terminal is only given one on request. */
  constructor(
    readonly handle: SessionHandle,
    { terminal, mayWake }: { terminal: string | undefined; mayWake: boolean },
    screen: Screen,
    handlers: VisitHandlers,
  ) {
    this.#screen = screen;
    this.#handlers = handlers;
    this.#wanted = terminal ?? "main";
    this.#mayWake = mayWake;
    this.socket = handle.connect({ onChange: () => this.#socketChanged() });
  }

  /** The session as it was last seen. */
  get session(): Session | undefined {
    return this.#session;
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
    clearInterval(this.#poller);
    this.socket.close();
  }

  resize(size: Size): void {
    this.#attachment?.resize(size);
  }

  /** While another view covers the terminal, none is opened. */
  setCovered(covered: boolean): void {
    const revealed = this.#covered && !covered;
    this.#covered = covered;
    if (revealed) this.#chooseOnce();
  }

  /** Reads the session again. A failure leaves the old record; the socket is what reports trouble. */
  async poll(): Promise<void> {
    if (this.socket.state !== "open" || this.socket.readOnly) return;
    const announced = this.#announced;
    this.#polling = true;
    const session = await this.handle.get().catch(() => undefined);
    this.#polling = false;
    if (this.#closed || !session || announced !== this.#announced) return;
    this.#session = session;
    this.#handlers.onChange();
  }

  /** Learns of terminals that others have started or ended. */
  async refresh(): Promise<void> {
    this.#processes = await this.handle.processes.list();
    if (this.#closed) return;
    if (!this.#attachment && !this.#covered) this.#choose(this.#wanted);
    this.#handlers.onChange();
  }

  async newTerminal(): Promise<void> {
    this.#processes = await this.handle.processes.list();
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
    if (!id) return showProgress("Nothing to watch yet", "This session has no running terminal. One will appear here when it starts.");
    const exists = this.#processes.some((process) => process.id === id);
    if (exists || this.#mayWake || this.socket.session?.state === "running") return this.openTerminal(id);
    if (!this.#offered) showNoTerminal(() => this.openTerminal(id));
    this.#offered = true;
  }

  #chooseOnce(): void {
    if (this.socket.state !== "open" || this.#attachment || this.#choosing) return;
    this.#choosing = true;
    this.refresh()
      .catch((thrown) => this.#fail(thrown))
      .finally(() => (this.#choosing = false));
  }

  #socketChanged(): void {
    if (this.#closed) return;
    if (this.socket.state === "closed") return this.#fail(this.socket.error);
    if (this.socket.session?.state === "running") this.#obstacle = undefined;
    if (this.socket.session !== this.#announced) this.#session = this.#announced = this.socket.session;
    this.#chooseOnce();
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
