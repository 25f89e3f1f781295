import { BerthError } from "./errors.js";
import { type AttachmentEvent, EventQueue } from "./events.js";
import type { ChannelFrame, ChannelOptions, ClientFrame } from "./frames.js";
import { InputQueue } from "./input.js";
import { randomName } from "./names.js";
import type { Process, ProcessRequest, Size, Stream } from "./types.js";

export interface AttachOptions {
  /** The consumer is a terminal emulator: begin with a repaint, and repaint after a gap. */
  screen?: boolean;
  /** This viewer's size. */
  size?: Size;
}

/** One channel on one connection. */
export interface Link {
  channel: number;
  generation: number;
  readOnly: boolean;
  send(frame: ClientFrame): void;
}

/**
 * One reader and writer on a process, which lasts across reconnections.
 *
 * Iterate it, once, for its events. Asking for the next one says that the last is finished with,
 * which is what lets more output flow. Iteration ends after "exit" or `detach`, and throws a
 * BerthError on any other ending. Leaving the loop detaches.
 */
export interface Attachment extends AsyncIterable<AttachmentEvent> {
  /** The id of the process. */
  readonly id: string;
  /** Whether `write` is of use: the token may type, the input is open and the process has not ended. */
  readonly writable: boolean;
  /** Queues input, to arrive exactly once. Throws, and takes none of it, if not writable or 16 MiB are waiting. */
  write(data: string | Uint8Array): void;
  /** Closes a command's stdin, after the input written so far. */
  closeInput(): void;
  /** Sets this viewer's size. A "size" event says when the terminal has it. */
  resize(size: Size): void;
  /** Resolves once delivered. It is never sent twice: after "interrupted" it may or may not have arrived. */
  signal(name: string): Promise<void>;
  /** Leaves the process running. Input not yet acknowledged may be dropped. */
  detach(): void;
}

/** The most output that may be on its way or unconsumed. */
const outputWindow = 256 << 10;
const encoder = new TextEncoder();

/** An attachment, with the methods by which its socket drives it. */
export class Channel implements Attachment {
  readonly #request: ProcessRequest | undefined;
  readonly #screen: boolean;
  readonly #onEnd: () => void;
  readonly #writer: string;
  readonly #input = new InputQueue();
  readonly #events = new EventQueue();

  // What belongs to the current connection.
  #link: Link | undefined;
  #credit = 0;
  #closeSent = false;
  #signals: { name: string; resolve(): void; reject(error: BerthError): void }[] = [];

  // What a new connection resumes from.
  #generation: number | undefined;
  #process: Process | undefined;
  readonly #position = { stdout: 0, stderr: 0 };
  #awaitingScreen: boolean;
  #size: Size | undefined;
  #sizeIsNews = true;
  #inputClosed = false;
  #readOnly = false;

  // What the consumer sees.
  #unconsumed = 0;
  #ended = false;
  #failure: BerthError | undefined;
  #wake: (() => void) | undefined;

  constructor(
    readonly id: string,
    request: ProcessRequest | undefined,
    options: AttachOptions,
    onEnd: () => void,
  ) {
    this.#request = request;
    this.#writer = request?.pipe?.writer ?? randomName("w");
    this.#screen = this.#awaitingScreen = options.screen ?? false;
    this.#size = options.size;
    this.#onEnd = onEnd;
  }

  get writable(): boolean {
    return !this.#ended && !this.#inputClosed && !this.#readOnly;
  }

  write(data: string | Uint8Array): void {
    if (this.#readOnly) throw new BerthError("forbidden", "this token may only watch");
    if (!this.writable) throw new BerthError("input_closed", `process ${this.id} takes no more input here`);
    this.#input.append(typeof data === "string" ? encoder.encode(data) : data);
    this.#sendInput();
  }

  closeInput(): void {
    this.#inputClosed = true;
    this.#sendInput();
  }

  resize(size: Size): void {
    this.#size = size;
    if (!this.#link) this.#sizeIsNews = true;
    else if (!this.#readOnly) this.#link.send({ type: "resize", channel: this.#link.channel, size });
  }

  signal(spelling: string): Promise<void> {
    // The answer names the signal in this form.
    const name = spelling
      .trim()
      .toUpperCase()
      .replace(/^(SIG)+/, "");
    return new Promise((resolve, reject) => {
      if (!/^[A-Z\d]{1,16}$/.test(name)) throw new BerthError("invalid_request", "a signal has a name such as INT");
      if (!this.#link) throw new BerthError("connection_failed", `signal ${name} was not sent: not connected`);
      this.#signals.push({ name, resolve, reject });
      this.#link.send({ type: "signal", channel: this.#link.channel, signal: name });
    });
  }

  detach(): void {
    this.#events.clear();
    this.#failure = undefined;
    this.#abandon();
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<AttachmentEvent> {
    try {
      for (;;) {
        const event = this.#events.shift();
        if (event) {
          yield event;
          if (event.type === "stdout" || event.type === "stderr") this.#consumed(event.data.length);
        } else if (this.#failure) {
          throw this.#failure;
        } else if (this.#ended) {
          return;
        } else {
          await new Promise<void>((resolve) => (this.#wake = resolve));
        }
      }
    } finally {
      this.detach();
    }
  }

  /** Opens the channel on a new connection, where the last one left off. */
  connect(link: Link): void {
    this.#generation ??= link.generation;
    this.checkGeneration(link.generation);
    if (this.#ended) return;
    this.#link = link;
    this.#readOnly = link.readOnly;
    this.#credit = outputWindow - this.#unconsumed;
    this.#closeSent = false;

    const options: ChannelOptions = { channel: link.channel, credit: this.#credit, screen: this.#screen };
    if (!link.readOnly) {
      options.writer = this.#writer;
      options.size = this.#size;
      options.passive = !this.#sizeIsNews;
    }
    if (this.#process && !this.#awaitingScreen) {
      options.from = { generation: this.#process.generation, ...this.#position };
    }
    if (this.#request && !this.#process) {
      link.send({
        type: "start",
        request: { generation: this.#generation, ...this.#request, id: this.id },
        ...options,
      });
    } else {
      link.send({ type: "attach", id: this.id, ...options });
    }
    this.#input.rewind();
    this.#sendInput();
  }

  disconnect(): void {
    this.#link = undefined;
    for (const signal of this.#signals.splice(0)) {
      signal.reject(new BerthError("interrupted", "the channel closed before the signal was confirmed"));
    }
  }

  /** Ends the attachment if the session is in another generation, so that no input is replayed into it. */
  checkGeneration(generation: number): void {
    if (this.#generation === undefined || this.#generation === generation) return;
    this.#abandon(new BerthError("generation_changed", "the session was restored to an earlier state; attach afresh"));
  }

  /** Ends the attachment. The consumer first gets the events that have already arrived. */
  end(failure?: BerthError): void {
    if (this.#ended) return;
    this.#ended = true;
    this.#failure = failure;
    this.#input.discard();
    this.disconnect();
    this.#onEnd();
    this.#wake?.();
  }

  receive(frame: ChannelFrame): void {
    switch (frame.type) {
      case "attached":
        this.#process = frame.process;
        this.#sizeIsNews = false;
        if (!frame.process.pty) this.#awaitingScreen = false;
        this.#emit({ type: "attached", process: frame.process });
        return this.#acknowledged(frame.offset);
      case "ack":
        return this.#acknowledged(frame.offset);
      case "stdout":
      case "stderr":
        return this.#output(frame.type, frame.offset, frame.data);
      case "screen":
        this.#position.stdout = frame.offset;
        this.#awaitingScreen = false;
        return this.#emit({ type: "screen", data: frame.data });
      case "size":
        return this.#emit({ type: "size", size: frame.size });
      case "gap":
        this.#position[frame.stream] = frame.offset ?? 0;
        this.#awaitingScreen = this.#screen && this.#process?.pty !== undefined;
        return this.#emit({ type: "gap", stream: frame.stream, missed: frame.missed ?? 0 });
      case "signaled":
        return this.#takeSignal(frame.signal)?.resolve();
      case "exit":
        this.#emit({ type: "exit", process: frame.process });
        return this.end();
      case "error": {
        const error = BerthError.fromProblem(frame.problem);
        if (frame.signal) this.#takeSignal(frame.signal)?.reject(error);
        else if (!frame.closed) this.#refused(error);
        if (frame.closed) this.end(error);
      }
    }
  }

  #output(stream: Stream, offset: number, data: Uint8Array): void {
    const expected = this.#position[stream];
    if (offset !== expected || data.length > this.#credit) {
      const got = `${data.length} bytes of ${stream} at ${offset}`;
      const detail = `got ${got}; expected at most ${this.#credit} at ${expected}`;
      return this.#abandon(new BerthError("invalid_frame", detail));
    }
    this.#position[stream] += data.length;
    this.#credit -= data.length;
    this.#unconsumed += data.length;
    this.#emit({ type: stream, data });
  }

  #consumed(bytes: number): void {
    this.#unconsumed -= bytes;
    const credit = outputWindow - this.#unconsumed - this.#credit;
    if (!this.#link || credit < outputWindow / 4) return;
    this.#credit += credit;
    this.#link.send({ type: "credit", channel: this.#link.channel, credit });
  }

  #acknowledged(offset = 0): void {
    this.#input.acknowledge(offset);
    this.#sendInput();
  }

  #sendInput(): void {
    const link = this.#link;
    if (!link || link.readOnly) return;
    for (let next = this.#input.take(); next; next = this.#input.take()) {
      link.send({ type: "input", channel: link.channel, ...next });
    }
    if (this.#inputClosed && this.#input.allSent && !this.#closeSent) {
      this.#closeSent = true;
      link.send({ type: "close_input", channel: link.channel });
    }
  }

  #refused(error: BerthError): void {
    if (error.code === "input_closed" || error.code === "process_ended") {
      this.#input.discard();
      this.#inputClosed = this.#closeSent = true;
    }
    this.#emit({ type: "problem", error });
  }

  /** Removes the oldest unanswered signal of that name. */
  #takeSignal(name: string) {
    const at = this.#signals.findIndex((signal) => signal.name === name);
    return at < 0 ? undefined : this.#signals.splice(at, 1)[0];
  }

  #abandon(failure?: BerthError): void {
    this.#link?.send({ type: "detach", channel: this.#link.channel });
    this.end(failure);
  }

  #emit(event: AttachmentEvent): void {
    this.#events.push(event);
    this.#wake?.();
  }
}
