import type { Attachment } from "./attachment.js";
import { BerthError } from "./errors.js";
import { type AttachmentEvent, join } from "./events.js";

/** The part of an xterm.js Terminal that is used. */
export interface TerminalLike {
  write(data: Uint8Array, done: () => void): void;
  resize(cols: number, rows: number): void;
  onData(listener: (text: string) => void): { dispose(): void };
  onBinary(listener: (bytes: string) => void): { dispose(): void };
}

/**
 * Shows an attachment in a terminal and sends it what is typed, until the process ends or the
 * attachment is detached. It rejects on any other ending.
 *
 * The terminal takes its size from the server, in order with the output: to ask for another, call
 * `attachment.resize`. `onEvent` is told of each event once the terminal shows it, and of refused input.
 */
export async function bindTerminal(
  attachment: Attachment,
  terminal: TerminalLike,
  onEvent?: (event: AttachmentEvent) => void,
): Promise<void> {
  const send = (data: string | Uint8Array) => {
    try {
      if (attachment.writable) attachment.write(data);
    } catch (thrown) {
      onEvent?.({ type: "problem", error: BerthError.from(thrown) });
    }
  };
  const listeners = [
    terminal.onData(send),
    terminal.onBinary((bytes) => send(Uint8Array.from(bytes, (byte) => byte.charCodeAt(0)))),
  ];
  // xterm.js 6 can drop a character that is split between two writes, so it is given whole ones.
  let unfinished: Uint8Array = new Uint8Array();
  try {
    for await (const event of attachment) {
      if (event.type === "screen" || event.type === "gap") unfinished = new Uint8Array();
      if ("data" in event) {
        const data = join([unfinished, event.data]);
        const end = endOfWholeCharacters(data);
        unfinished = data.slice(end);
        await new Promise<void>((done) => terminal.write(data.subarray(0, end), done));
      } else if (event.type === "size") {
        terminal.resize(event.size.cols, event.size.rows);
      }
      onEvent?.(event);
    }
  } finally {
    for (const listener of listeners) listener.dispose();
  }
}

/** Returns where an unfinished UTF-8 character at the end of data begins, or else the length of data. */
function endOfWholeCharacters(data: Uint8Array): number {
  for (let present = 1; present <= 3; present++) {
    const byte = data[data.length - present] ?? 0;
    if ((byte & 0xc0) === 0x80) continue;
    const needed = byte >= 0xf0 ? 4 : byte >= 0xe0 ? 3 : byte >= 0xc0 ? 2 : 1;
    return present < needed ? data.length - present : data.length;
  }
  return data.length;
}
