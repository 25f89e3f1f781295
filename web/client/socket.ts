import "./dispose.js";
import { type Attachment, type AttachOptions, Channel } from "./attachment.js";
import { closeError, closeUnauthorized, shouldRetry } from "./close.js";
import type { Credentials } from "./credentials.js";
import { BerthError } from "./errors.js";
import { type ClientFrame, decodeFrame, encodeFrame, type ServerFrame } from "./frames.js";
import { checkName, randomName } from "./names.js";
import { backoff, renewalDelay, silenceLimit } from "./timing.js";
import type { ProcessRequest, Session } from "./types.js";

/** The part of a WebSocket that is used. The browser's, Node's and that of the ws package all fit. */
export interface WebSocketLike {
  binaryType: string;
  readonly bufferedAmount?: number;
  send(message: string | Uint8Array<ArrayBuffer>): void;
  close(code?: number): void;
  addEventListener(type: "message", listener: (event: { data: unknown }) => void): void;
  addEventListener(type: "close", listener: (event: { code: number; reason: string }) => void): void;
  addEventListener(type: "open" | "error", listener: () => void): void;
}

export type WebSocketClass = new (url: string, protocols: string[]) => WebSocketLike;

/** "offline" is "reconnecting" while the browser says it has no network. "closed" is final. */
export type SocketState = "connecting" | "open" | "reconnecting" | "offline" | "closed";

export interface SocketOptions {
  /** Called when `state` or `session` has changed. */
  onChange?: (socket: SessionSocket) => void;
  /** Called with a problem that concerns no channel, such as a refused renewal. */
  onProblem?: (error: BerthError) => void;
}

const maxChannels = 256;
/** How many attachments may wait for a channel, and for how long. */
const maxWaiting = 1024;
const channelPatience = 120_000;
const helloTimeout = 30_000;
const pingTimeout = 5000;
/** A connection that lasted this long starts the back-off afresh. */
const steadyAfter = 5000;

function crowded(how: string): BerthError {
  return new BerthError("limit_exceeded", `a socket carries ${maxChannels} attachments at once, and ${how}`);
}

/** The parts of the global object that only browsers have. */
const browser: Partial<Pick<Window, "addEventListener" | "removeEventListener" | "navigator">> = globalThis;

/** A session's socket. It reconnects by itself, and its attachments carry on where they were. */
export class SessionSocket implements Disposable {
  readonly #url: string;
  readonly #credentials: Credentials;
  readonly #WebSocket: WebSocketClass;
  readonly #options: SocketOptions;
  /** Those that have a channel whenever there is a connection. */
  readonly #attachments = new Set<Channel>();
  /** The others, oldest first, each with the timer that ends its wait. */
  readonly #waiting = new Map<Channel, ReturnType<typeof setTimeout>>();

  #state: SocketState = "connecting";
  #session: Session | undefined;
  #readOnly = false;
  #error: BerthError | undefined;
  #failures = 0;
  #tokenRefused = false;

  // What belongs to the current connection. Whatever was begun under an older #attempt is ignored.
  #attempt = 0;
  #connection: WebSocketLike | undefined;
  readonly #channels = new Map<number, Channel>();
  #lastChannel = 0;
  #announced: BerthError | undefined;
  #openedAt = Infinity;
  #silenceLimit = helloTimeout;
  /** The watchdog while there is a connection, and the back-off while there is none. */
  #timer: ReturnType<typeof setTimeout> | undefined;
  #renewal: ReturnType<typeof setTimeout> | undefined;

  /** Use `SessionHandle.connect`. */
  constructor(url: string, credentials: Credentials, webSocket: WebSocketClass, options: SocketOptions) {
    this.#url = url;
    this.#credentials = credentials;
    this.#WebSocket = webSocket;
    this.#options = options;
    browser.addEventListener?.("online", this.#online);
    browser.addEventListener?.("offline", this.#offline);
    void this.#dial();
  }

  get state(): SocketState {
    return this.#state;
  }

  /** The session as the server last described it. */
  get session(): Session | undefined {
    return this.#session;
  }

  /** Whether the token may only watch. Known once the socket has been open. */
  get readOnly(): boolean {
    return this.#readOnly;
  }

  /** Why the socket is not open, unless `close` is why. */
  get error(): BerthError | undefined {
    return this.#error;
  }

  /** Starts a process, at most once however often the socket is cut, or attaches to the one with that id. */
  start(request: ProcessRequest, options: AttachOptions = {}): Attachment {
    return this.#add(request.id ?? randomName("p_"), request, options);
  }

  /** Attaches to a process, running or ended. */
  attach(id: string, options: AttachOptions = {}): Attachment {
    return this.#add(id, undefined, options);
  }

  /** Closes the socket for good and ends its attachments. Their processes live on. */
  close(): void {
    this.#finish();
  }

  [Symbol.dispose](): void {
    this.close();
  }

  #add(id: string, request: ProcessRequest | undefined, options: AttachOptions): Attachment {
    if (this.#state === "closed") throw this.#error ?? new BerthError("closed", "the socket is closed");
    if (this.#waiting.size >= maxWaiting) throw crowded(`${maxWaiting} more wait`);
    const attachment = new Channel(checkName("process id", id), request, options, () => this.#remove(attachment));
    if (this.#attachments.size < maxChannels) {
      this.#admit(attachment);
    } else {
      const giveUp = () => attachment.end(crowded(`none came free in ${channelPatience / 1000} s`));
      this.#waiting.set(attachment, setTimeout(giveUp, channelPatience));
    }
    return attachment;
  }

  #admit(attachment: Channel): void {
    this.#stopWaiting(attachment);
    this.#attachments.add(attachment);
    if (this.#state === "open" && this.#session) this.#link(attachment, this.#session);
  }

  #stopWaiting(attachment: Channel): void {
    clearTimeout(this.#waiting.get(attachment));
    this.#waiting.delete(attachment);
  }

  #remove(attachment: Channel): void {
    this.#stopWaiting(attachment);
    for (const [number, channel] of this.#channels) {
      if (channel === attachment) this.#channels.delete(number);
    }
    const [next] = this.#waiting.keys();
    if (this.#attachments.delete(attachment) && next) this.#admit(next);
  }

  #link(attachment: Channel, { generation }: Session): void {
    const channel = ++this.#lastChannel;
    this.#channels.set(channel, attachment);
    attachment.connect({ channel, generation, readOnly: this.#readOnly, send: (frame) => this.#send(frame) });
  }

  #send(frame: ClientFrame): void {
    this.#connection?.send(encodeFrame(frame));
  }

  async #dial(): Promise<void> {
    const attempt = ++this.#attempt;
    this.#watch(helloTimeout);
    try {
      const token = await (this.#tokenRefused ? this.#credentials.renew() : this.#credentials.current());
      if (attempt !== this.#attempt) return;
      const connection = new this.#WebSocket(this.#url, ["berth.v1", `berth.token.${token}`]);
      const renewed = this.#tokenRefused;
      this.#connection = connection;
      connection.binaryType = "arraybuffer";
      connection.addEventListener("message", ({ data }) => {
        if (attempt === this.#attempt) this.#message(data as string | ArrayBuffer);
      });
      connection.addEventListener("close", ({ code, reason }) => {
        if (attempt === this.#attempt) this.#closed(code, reason, renewed && this.#state !== "open");
      });
      connection.addEventListener("error", () => {
        // Node's WebSocket reports a failed handshake with no close event.
        if (attempt === this.#attempt && this.#state !== "open") this.#closed(1006, "", false);
      });
    } catch (thrown) {
      if (attempt !== this.#attempt) return;
      const error = BerthError.from(thrown, "invalid_request");
      if (error.code === "connection_failed") this.#retry(error);
      else this.#finish(error);
    }
  }

  #message(data: string | ArrayBuffer): void {
    let frame: ServerFrame | undefined;
    try {
      frame = decodeFrame(typeof data === "string" ? data : new Uint8Array(data));
    } catch (thrown) {
      return this.#finish(BerthError.from(thrown));
    }
    if (frame?.type === "hello") this.#silenceLimit = silenceLimit(frame.heartbeat);
    this.#watch(this.#silenceLimit);
    if (frame) this.#receive(frame);
  }

  #receive(frame: ServerFrame): void {
    switch (frame.type) {
      case "hello":
        this.#session = frame.session;
        this.#readOnly = frame.read_only ?? false;
        this.#openedAt = Date.now();
        this.#tokenRefused = false;
        this.#planRenewal(frame.expires_at);
        for (const attachment of this.#attachments) this.#link(attachment, frame.session);
        return this.#enter("open");
      case "session":
        this.#session = frame.session;
        for (const attachment of this.#attachments) attachment.checkGeneration(frame.session.generation);
        return this.#options.onChange?.(this);
      case "renewed":
        return this.#planRenewal(frame.expires_at);
      case "heartbeat":
        return;
      default:
        if (frame.channel) {
          this.#channels.get(frame.channel)?.receive(frame);
        } else if (frame.type === "error") {
          this.#announced = BerthError.fromProblem(frame.problem);
          this.#options.onProblem?.(this.#announced);
        }
    }
  }

  /** Keeps offering tokens, ever sooner, until a "renewed" frame plans anew. */
  #planRenewal(expiresAt: string | undefined): void {
    clearTimeout(this.#renewal);
    if (!expiresAt || !this.#credentials.renewable) return;
    const attempt = this.#attempt;
    const renew = () => {
      this.#planRenewal(expiresAt);
      this.#credentials.renew().then(
        (token) => attempt === this.#attempt && this.#send({ type: "token", token }),
        (thrown) => attempt === this.#attempt && this.#options.onProblem?.(BerthError.from(thrown)),
      );
    };
    this.#renewal = setTimeout(renew, renewalDelay(Date.parse(expiresAt) - Date.now()));
  }

  #closed(code: number, reason: string, tokenWasFresh: boolean): void {
    const error = closeError(code, reason, this.#announced);
    if (code === closeUnauthorized && this.#credentials.renewable && !tokenWasFresh) {
      this.#tokenRefused = true;
      this.#retry(error);
    } else if (shouldRetry(code)) {
      this.#retry(error);
    } else {
      this.#finish(error);
    }
  }

  #watch(limit: number): void {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#retry(new BerthError("heartbeat_timeout", "the server went silent")), limit);
  }

  // Attempts go on while offline, because a gateway on this computer needs no network.
  readonly #offline = (): void => {
    this.#retry(new BerthError("connection_failed", "the network is down"));
  };

  readonly #online = (): void => {
    if (this.#state === "open") {
      this.#send({ type: "ping" });
      this.#watch(pingTimeout);
      return;
    }
    this.#hangUp();
    this.#failures = 0;
    void this.#dial();
    this.#enter("reconnecting", this.#error);
  };

  #retry(error: BerthError): void {
    if (Date.now() - this.#openedAt >= steadyAfter) this.#failures = 0;
    this.#hangUp();
    this.#timer = setTimeout(() => void this.#dial(), backoff(this.#failures++, error.problem?.retry_after));
    this.#enter(browser.navigator?.onLine === false ? "offline" : "reconnecting", error);
  }

  #finish(error?: BerthError): void {
    if (this.#state === "closed") return;
    this.#hangUp();
    browser.removeEventListener?.("online", this.#online);
    browser.removeEventListener?.("offline", this.#offline);
    for (const attachment of [...this.#waiting.keys(), ...this.#attachments]) attachment.end(error);
    this.#enter("closed", error);
  }

  #hangUp(): void {
    this.#attempt++;
    clearTimeout(this.#timer);
    clearTimeout(this.#renewal);
    this.#connection?.close(1000);
    this.#connection = this.#announced = undefined;
    this.#channels.clear();
    this.#lastChannel = 0;
    this.#openedAt = Infinity;
    for (const attachment of this.#attachments) attachment.disconnect();
  }

  #enter(state: SocketState, error?: BerthError): void {
    this.#state = state;
    this.#error = error;
    this.#options.onChange?.(this);
  }
}
