// A server that each test scripts by hand, behind the WebSocket interface.

import { afterEach, beforeEach, vi } from "vitest";
import { decodeFrame, encodeFrame, type ServerFrame } from "../frames.js";
import { type Attachment, type AttachmentEvent, Client, type ClientOptions, type SessionSocket } from "../index.js";

type Frame = Record<string, unknown> & { type: string };

export const bytes = (text: string) => new TextEncoder().encode(text);
export const settle = () => vi.advanceTimersByTimeAsync(0);
export const size = { cols: 80, rows: 24 };
export const shell = { id: "main", generation: 1, status: "running", pty: size };
export const command = { id: "build", generation: 1, status: "running" };

export class Peer extends EventTarget {
  static all: Peer[] = [];
  binaryType = "blob";
  closedByClient = false;
  #frames: Frame[] = [];

  constructor(
    readonly url: string,
    readonly protocols: string[],
  ) {
    super();
    Peer.all.push(this);
  }

  send(message: string | Uint8Array): void {
    this.#frames.push(decodeFrame(message) as Frame);
  }

  close(): void {
    this.closedByClient = true;
  }

  /** Returns what the client has sent since the last call. */
  heard(): Frame[] {
    return this.#frames.splice(0);
  }

  say(frame: Frame): void {
    const message = encodeFrame(frame as ServerFrame);
    this.sayRaw(typeof message === "string" ? message : message.buffer);
  }

  sayRaw(data: string | ArrayBuffer): void {
    this.dispatchEvent(Object.assign(new Event("message"), { data }));
  }

  hello(fields: object = {}, generation = 1): this {
    this.say({ type: "hello", session: { id: "s_1", state: "running", generation }, heartbeat: "20s", ...fields });
    return this;
  }

  stdout(offset: number, data: string | Uint8Array, channel = 1): void {
    this.say({ type: "stdout", channel, offset, data: typeof data === "string" ? bytes(data) : data });
  }

  refuse(code: string, fields: object = {}, problem: object = {}): void {
    this.say({ type: "error", problem: { code, detail: `because of ${code}`, ...problem }, ...fields });
  }

  cut(code = 1006, reason = ""): void {
    this.dispatchEvent(Object.assign(new Event("close"), { code, reason }));
  }
}

let sockets: SessionSocket[] = [];

beforeEach(() => {
  vi.useFakeTimers();
  Peer.all = [];
});

afterEach(() => {
  for (const socket of sockets) socket.close();
  sockets = [];
  vi.useRealTimers();
  vi.restoreAllMocks();
});

/** Returns a socket that has dialled, and the peer that has yet to greet it. */
export async function dial(options: Partial<ClientOptions> = {}): Promise<[SessionSocket, Peer]> {
  const client = new Client({ url: "http://127.0.0.1:7681", token: "first", WebSocket: Peer, ...options });
  const socket = client.session("s_1").connect();
  sockets.push(socket);
  await settle();
  return [socket, Peer.all.at(-1)!];
}

/** Runs timers until the client dials again. */
export async function redialled(): Promise<Peer> {
  const count = Peer.all.length;
  for (let i = 0; i < 5 && Peer.all.length === count; i++) await vi.advanceTimersToNextTimerAsync();
  if (Peer.all.length === count) throw new Error("the client did not dial again");
  return Peer.all[count];
}

/** Consumes an attachment in the background. */
export function read(attachment: Attachment) {
  const seen = { events: [] as AttachmentEvent[], output: [] as number[], ending: undefined as unknown };
  void (async () => {
    for await (const event of attachment) {
      seen.events.push(event);
      if (event.type === "stdout") for (const byte of event.data) seen.output.push(byte);
    }
  })().then(
    () => (seen.ending = "done"),
    (error) => (seen.ending = error),
  );
  return seen;
}
