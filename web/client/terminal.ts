import type { Attachment } from "./attachment.js";
import { BerthError } from "./errors.js";
import type { AttachmentEvent } from "./events.js";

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
  try {
    for await (const event of attachment) {
      if ("data" in event) await new Promise<void>((done) => terminal.write(event.data, done));
      else if (event.type === "size") terminal.resize(event.size.cols, event.size.rows);
      onEvent?.(event);
    }
  } finally {
    for (const listener of listeners) listener.dispose();
  }
}
