import { BerthError } from "./errors.js";

const maxLineLength = 64 << 20;

/** Cuts UTF-8 that arrives in pieces into whole lines. */
export class Lines {
  readonly #decoder = new TextDecoder();
  #rest = "";

  /** Returns the lines that this piece completes. */
  add(piece: Uint8Array): string[] {
    const lines = this.#decoder.decode(piece, { stream: true }).split("\n");
    lines[0] = this.#rest + lines[0];
    this.#rest = lines.pop() ?? "";
    if (this.#rest.length > maxLineLength) throw new BerthError("too_large", "a line of the answer is over 64 MiB");
    return lines;
  }
}

/** Reads a line of JSON, or throws "invalid_frame". */
export function parseLine<T>(line: string): T {
  try {
    return JSON.parse(line) as T;
  } catch {
    throw new BerthError("invalid_frame", `expected a line of JSON, and got ${JSON.stringify(line.slice(0, 80))}`);
  }
}
