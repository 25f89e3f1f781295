import { BerthError } from "./errors.js";

const frameBytes = 64 << 10;
const windowBytes = 128 << 10;
const queueBytes = 16 << 20;

/** One writer's input, kept until the server acknowledges it. */
export class InputQueue {
  #buffer = new Uint8Array(0);
  // Offsets in the writer's stream: base <= acknowledged <= sent <= end. The buffer starts at base.
  #base = 0;
  #acknowledged = 0;
  #sent = 0;
  #end = 0;

  get allSent(): boolean {
    return this.#sent === this.#end;
  }

  /** Copies all of `data` in, or throws "limit_exceeded" and takes none of it. */
  append(data: Uint8Array): void {
    const needed = this.#end - this.#acknowledged + data.length;
    if (needed > queueBytes) {
      throw new BerthError(
        "limit_exceeded",
        `${data.length} bytes of input were not sent: at most 16 MiB may be waiting`,
      );
    }
    if (this.#end - this.#base + data.length > this.#buffer.length) {
      const larger = new Uint8Array(Math.max(1024, needed * 2));
      larger.set(this.#slice(this.#acknowledged, this.#end));
      this.#buffer = larger;
      this.#base = this.#acknowledged;
    }
    this.#buffer.set(data, this.#end - this.#base);
    this.#end += data.length;
  }

  /** Returns the next frame's worth that the window allows, and counts it as sent. */
  take(): { offset: number; data: Uint8Array } | undefined {
    const offset = this.#sent;
    this.#sent = Math.min(this.#end, offset + frameBytes, this.#acknowledged + windowBytes);
    return this.#sent > offset ? { offset, data: this.#slice(offset, this.#sent) } : undefined;
  }

  acknowledge(offset: number): void {
    this.#acknowledged = Math.max(this.#acknowledged, Math.min(offset, this.#end));
    this.#sent = Math.max(this.#sent, this.#acknowledged);
  }

  /** Makes everything unacknowledged due again, for a new socket. */
  rewind(): void {
    this.#sent = this.#acknowledged;
  }

  /** Forgets input that the process can no longer take. */
  discard(): void {
    this.#buffer = new Uint8Array(0);
    this.#base = this.#acknowledged = this.#sent = this.#end;
  }

  #slice(from: number, to: number): Uint8Array {
    return this.#buffer.subarray(from - this.#base, to - this.#base);
  }
}
