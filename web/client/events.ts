import type { BerthError } from "./errors.js";
import type { Process, Size, Stream } from "./types.js";

/** What happens on an attachment, in order. */
export type AttachmentEvent =
  /** Comes again after each reconnection. */
  | { type: "attached"; process: Process }
  | { type: Stream; data: Uint8Array }
  /** A repaint that stands for all earlier output. */
  | { type: "screen"; data: Uint8Array }
  | { type: "size"; size: Size }
  | { type: "gap"; stream: Stream; missed: number }
  /** The attachment lives on. With status 503 the session cannot wake yet and input is kept; else it was refused. */
  | { type: "problem"; error: BerthError }
  | { type: "exit"; process: Process };

/**
 * Events that wait for their consumer. Credit bounds the output in it; what costs no credit is
 * bounded by letting a newer event replace, or add to, an older one.
 */
export class EventQueue {
  #events: AttachmentEvent[] = [];

  push(event: AttachmentEvent): void {
    if (event.type === "screen" || event.type === "attached" || event.type === "problem") {
      this.#events = this.#events.filter((older) => older.type !== event.type);
    }
    if (event.type === "size" || event.type === "screen") this.#dropUnusedSizes();
    if (event.type === "gap") {
      for (const older of this.#events.slice(this.#afterLast("stdout", "stderr"))) {
        if (older.type !== "gap" || older.stream !== event.stream) continue;
        older.missed += event.missed;
        return;
      }
    }
    this.#events.push(event);
  }

  /** Removes the next event. A run of output comes as one, so a slow consumer catches up in few steps. */
  shift(): AttachmentEvent | undefined {
    const first = this.#events[0];
    if (first?.type !== "stdout" && first?.type !== "stderr") return this.#events.shift();
    const parts: Uint8Array[] = [];
    for (const event of this.#events) {
      if (event.type !== first.type) break;
      parts.push(event.data);
    }
    this.#events.splice(0, parts.length);
    return { type: first.type, data: join(parts) };
  }

  clear(): void {
    this.#events = [];
  }

  /** Of the sizes that nothing is drawn at yet, keeps the last. */
  #dropUnusedSizes(): void {
    const first = this.#afterLast("stdout", "stderr", "screen");
    const last = this.#afterLast("size") - 1;
    this.#events = this.#events.filter((event, i) => event.type !== "size" || i < first || i === last);
  }

  #afterLast(...types: AttachmentEvent["type"][]): number {
    return this.#events.map((event) => types.includes(event.type)).lastIndexOf(true) + 1;
  }
}

export function join(parts: Uint8Array[]): Uint8Array {
  const whole = new Uint8Array(parts.reduce((total, part) => total + part.length, 0));
  let at = 0;
  for (const part of parts) {
    whole.set(part, at);
    at += part.length;
  }
  return whole;
}
