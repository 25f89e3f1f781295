import "./dispose.js";
import type { AuditOptions } from "./audit.js";
import { type CellOptions, CellReader, type CodeExecution, Contexts } from "./code.js";
import { Files } from "./files.js";
import { checkName, randomName } from "./names.js";
import { openPort, type PortConnection } from "./port.js";
import { previewHandle, type PreviewHandle } from "./preview.js";
import { Processes, type WaitOptions } from "./processes.js";
import { SessionSocket, type SocketOptions } from "./socket.js";
import { type Call, route, type Transport } from "./transport.js";
import type * as api from "./types.js";
import { watch, type Watcher } from "./watch.js";

export interface CreateOptions extends api.Abortable {
  /**
   * Calls with the same key make one thing. By default, only the retries of one call share a key. If the key
   * returns a session that an earlier call made, disposing of that handle deletes nothing.
   */
  idempotencyKey?: string;
  /** How long to wait for room under a quota or in the cluster, such as "30s". */
  queue?: api.Duration;
}

export interface ResumeOptions extends Omit<CreateOptions, "idempotencyKey"> {
  /**
   * With "checkpoint", a crashed session goes back to its last checkpoint, processes and all.
   * Newer files are kept as the snapshot that `kept_snapshot` names.
   */
  from?: api.ResumeFrom;
}

/** Returns a call that makes something once, however often it is sent. */
export function creation(path: string, json: object, { idempotencyKey, queue, signal }: CreateOptions): Call {
  return {
    method: "POST",
    path,
    json,
    query: { queue },
    headers: { "Idempotency-Key": idempotencyKey || randomName("k") },
    signal,
  };
}

/** Returns the handle on what a creation answered. With a key of the SDK's own, only this call can have made it. */
export function createdHandle(transport: Transport, session: api.Session, options: CreateOptions): SessionHandle {
  return new SessionHandle(transport, session.id, !(options.idempotencyKey && session.existed));
}

/** One session. What needs the guest wakes it. Disposing of the handle deletes it only if this handle made it. */
export class SessionHandle implements AsyncDisposable {
  readonly files: Files;
  readonly processes: Processes;
  readonly contexts: Contexts;
  readonly #transport: Transport;
  readonly #path: string;
  readonly #owned: boolean;

  /** Use `Client.session` or `Sessions.create`. */
  constructor(
    transport: Transport,
    readonly id: string,
    owned = false,
  ) {
    this.#owned = owned;
    this.#transport = transport;
    this.#path = route("sessions", checkName("session id", id));
    this.files = new Files(transport, `${this.#path}/files`);
    this.processes = new Processes(transport, `${this.#path}/processes`);
    this.contexts = new Contexts(transport, `${this.#path}/contexts`);
  }

  /** Runs a line of bash, or an argv, and returns its result. A command that fails is no error. */
  run(
    command: string | string[],
    options: Omit<api.ProcessRequest, "command" | "argv"> & WaitOptions = {},
  ): Promise<api.Result> {
    const { maxOutput, signal, ...request } = options;
    return this.processes.run(
      { ...request, ...(typeof command === "string" ? { command } : { argv: command }) },
      { maxOutput, signal },
    );
  }

  /**
   * Runs a cell in a context that keeps its variables, once however often the connection is cut. A cell that fails
   * is no error: its execution has one. Aborting the call, or a callback that throws, interrupts the cell.
   */
  async runCode(code: string, options: Omit<api.CodeRequest, "code"> & CellOptions = {}): Promise<CodeExecution> {
    const { onStdout, onStderr, onResult, signal, ...request } = options;
    const id = request.id || randomName("c_");
    const reader = new CellReader(this.#transport, this.#path, id, { onStdout, onStderr, onResult, signal });
    return reader.run({ ...request, code, id });
  }

  /** Follows a cell that was sent before, from its start to its end. Aborting leaves it running. */
  async waitCell(id: string, options: CellOptions = {}): Promise<CodeExecution> {
    return new CellReader(this.#transport, this.#path, id, options).wait();
  }

  /** Stops one cell, be it running or waiting, and resolves once it has ended. */
  async interruptCell(id: string): Promise<void> {
    return new CellReader(this.#transport, this.#path, id, {}).interrupt();
  }

  /** Opens the session's socket, for terminals and live streams. Close it when done. */
  connect(options: SocketOptions = {}): SessionSocket {
    const transport = this.#transport;
    return new SessionSocket(
      transport.socketUrl(`${this.#path}/socket`),
      transport.credentials,
      transport.WebSocket,
      options,
    );
  }

  /** Reads the session without waking it. */
  get(): Promise<api.Session> {
    return this.#transport.json({ path: this.#path });
  }

  /** Changes settings, variables and limits. A new size needs `restart`, which reboots, and is never retried. */
  update(request: api.UpdateRequest): Promise<api.Session> {
    return this.#transport.json({ method: "PATCH", path: this.#path, json: request, once: request.restart });
  }

  delete(): Promise<void> {
    return this.#transport.send({ method: "DELETE", path: this.#path });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (this.#owned) await this.delete();
  }

  /** Resolves once the session is stored. */
  pause(): Promise<api.Session> {
    return this.#post("pause");
  }

  /** Wakes the session, or brings a crashed one back with its newest files, in a new generation. */
  resume({ from, queue, signal }: ResumeOptions = {}): Promise<api.Session> {
    return this.#post("resume", { json: from && { from }, query: { queue }, signal });
  }

  /** Boots the session's files afresh, in a new generation. Only its services start again. It is never retried. */
  restart(): Promise<api.Session> {
    return this.#post("restart", { once: true });
  }

  /** Makes a session that goes on from this instant, processes and all. */
  async fork(request: Omit<api.ForkRequest, "count"> = {}, options: CreateOptions = {}): Promise<SessionHandle> {
    const fork = await this.#transport.json<api.Session>(creation(`${this.#path}/fork`, request, options));
    return createdHandle(this.#transport, fork, options);
  }

  /** Makes `count` forks of one instant. */
  async forks(request: api.ForkRequest, options: CreateOptions = {}): Promise<SessionHandle[]> {
    const { sessions } = await this.#transport.json<api.SessionList>(creation(`${this.#path}/forks`, request, options));
    return sessions.map((fork) => createdHandle(this.#transport, fork, options));
  }

  /** Keeps this instant under a name, by default a random one. */
  snapshot(name?: string): Promise<api.Snapshot> {
    return this.#transport.json(creation(`${this.#path}/snapshots`, { name }, {}));
  }

  /** Goes back to one of the session's own snapshots. What it did since is gone. */
  rollback(snapshot: string): Promise<api.Session> {
    return this.#post("rollback", { json: { snapshot }, once: true });
  }

  /** Is `restart` for a paused or crashed session only, and starts no service. */
  rescue(): Promise<api.Session> {
    return this.#post("rescue", { once: true });
  }

  usage(): Promise<api.Usage> {
    return this.#transport.json({ path: `${this.#path}/usage` });
  }

  /** Samples of its CPU, memory and disk since it last woke. */
  metrics(): Promise<api.Metrics> {
    return this.#transport.json({ path: `${this.#path}/metrics` });
  }

  /** Yields the audit trail, oldest first. It works on a deleted session too. */
  audit({ kinds, after, signal }: AuditOptions = {}): AsyncGenerator<api.AuditEvent> {
    const call = { path: `${this.#path}/audit`, query: { kind: kinds?.join(), cursor: after, limit: 1000 }, signal };
    return this.#transport.pages(call, (page: api.AuditList) => page.events);
  }

  /** Makes a token for this session alone. */
  mintToken(request: api.TokenRequest = {}): Promise<api.Token> {
    return this.#post("tokens", { json: request });
  }

  /** Revokes every token and preview link made for the session so far. */
  revokeTokens(): Promise<void> {
    return this.#transport.send({ method: "DELETE", path: `${this.#path}/tokens` });
  }

  /** Makes a link to a server in the guest, without waking it. A duration alone is the `ttl`. */
  async preview(port: number, options: api.Duration | Omit<api.PreviewRequest, "port"> = {}): Promise<PreviewHandle> {
    const json = typeof options === "object" ? { port, ...options } : { port, ttl: options };
    return previewHandle(this.#transport, await this.#post("previews", { json }));
  }

  /** Resolves to the ports on which the guest listens, without waking it. */
  async ports(): Promise<number[]> {
    const { ports } = await this.#transport.json<api.PortList>({ path: `${this.#path}/ports` });
    return ports;
  }

  /** Resolves once something in the guest listens on the port. After `timeout`, or 30 s, the code is port_closed. */
  waitForPort(port: number, { timeout, signal }: { timeout?: api.Duration } & api.Abortable = {}): Promise<void> {
    return this.#transport.send({ path: `${this.#path}/ports`, query: { wait: port, timeout }, signal });
  }

  /** Opens one TCP connection to the guest. It does not reconnect, and a pause ends it. */
  openPort(port: number): Promise<PortConnection> {
    return openPort(this.#transport, route("sessions", this.id, "ports", String(port)));
  }

  /** Reports changes to files, across pauses and reconnections. Resolves once every later change will be reported. */
  watch(path: string, options: Omit<api.Watch, "path" | "poll_within"> = {}): Promise<Watcher> {
    return watch(this.connect(), this.processes, { path, ...options });
  }

  #post<T>(verb: string, call: Partial<Call> = {}): Promise<T> {
    return this.#transport.json({ method: "POST", path: `${this.#path}/${verb}`, ...call });
  }
}
