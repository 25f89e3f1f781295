import { BerthError } from "./errors.js";
import { join } from "./events.js";
import { checkName, randomName } from "./names.js";
import { backoff, sleep } from "./timing.js";
import type { Call, Transport } from "./transport.js";
import type { Abortable, Process, ProcessList, ProcessRequest, Result, Size, Stream } from "./types.js";

/** How often one wait or one read is taken up again after its connection has broken. */
const maxBreaks = 100;
const inputPieceBytes = 1 << 20;

export interface WaitOptions extends Abortable {
  /** The most bytes of each stream: 64 KiB by default, and up to 4 MiB. Longer output is cut to its head and tail. */
  maxOutput?: number;
}

export interface OutputOptions extends Abortable {
  stream?: Stream;
  /** By default 0, which gives "output_trimmed" if the start is no longer kept. */
  offset?: number | "oldest";
  /** Go on until the process ends. */
  follow?: boolean;
}

/** A session's terminals and commands. A start that is retried starts one process. */
export class Processes {
  readonly #transport: Transport;
  readonly #path: string;

  constructor(transport: Transport, path: string) {
    this.#transport = transport;
    this.#path = path;
  }

  /** Starts a process and returns at once. */
  start(request: ProcessRequest): Promise<Process> {
    return this.#transport.json(this.#start(request));
  }

  /** Starts a command and returns its result. Aborting leaves it running. */
  run(request: ProcessRequest, options: WaitOptions = {}): Promise<Result> {
    return this.#result(this.#start(request), options);
  }

  /** Returns a process's result once it has ended, and keeps the session awake until then. */
  async wait(id: string, options: WaitOptions = {}): Promise<Result> {
    return this.#result({ path: this.#of(id) }, options);
  }

  /** Oldest first. */
  async list(): Promise<Process[]> {
    return (await this.#transport.json<ProcessList>({ path: this.#path })).processes;
  }

  async get(id: string): Promise<Process> {
    return this.#transport.json({ path: this.#of(id) });
  }

  /** Ends a process and all its descendants. */
  async kill(id: string): Promise<Process> {
    return this.#transport.json({ method: "POST", path: `${this.#of(id)}/kill` });
  }

  /** Sends a signal such as "INT". It is never sent twice. */
  async signal(id: string, signal: string): Promise<void> {
    return this.#transport.send({ method: "POST", path: `${this.#of(id)}/signal`, json: { signal }, once: true });
  }

  async resize(id: string, size: Size): Promise<void> {
    return this.#transport.send({ method: "POST", path: `${this.#of(id)}/resize`, json: size });
  }

  /** Sends input, which is applied once however often it has to be sent. `close` ends the input after it. */
  async write(id: string, data: string | Uint8Array, { close = false } = {}): Promise<void> {
    const bytes = typeof data === "string" ? new TextEncoder().encode(data) : data;
    const writer = randomName("w");
    for (let offset = 0; offset === 0 || offset < bytes.length; offset += inputPieceBytes) {
      const end = offset + inputPieceBytes;
      const query = { writer, offset, close: close && end >= bytes.length };
      await this.#transport.send({
        method: "POST",
        path: `${this.#of(id)}/stdin`,
        query,
        body: bytes.subarray(offset, end),
      });
    }
  }

  /** Yields one stream's exact bytes, each once, across cut connections. It does not wake the session. */
  async *output(id: string, { stream, offset = 0, follow, signal }: OutputOptions = {}): AsyncGenerator<Uint8Array> {
    const path = `${this.#of(id)}/output`;
    let position = offset === "oldest" ? undefined : offset;
    let generation: string | undefined;
    for (let breaks = 0; ; breaks++) {
      const call = { path, query: { stream, offset: position, follow, generation }, signal };
      const response = await this.#transport.exchange(call, (response) => response);
      position ??= Number(response.headers.get("Berth-Offset"));
      generation ??= response.headers.get("Berth-Generation") ?? undefined;
      try {
        for await (const chunk of this.#transport.chunks(response, signal)) {
          position += chunk.length;
          breaks = 0;
          yield chunk;
        }
        return;
      } catch (thrown) {
        if (breaks === maxBreaks) throw thrown;
        await sleep(backoff(0), signal);
      }
    }
  }

  /** Returns a terminal's retained output as asciicast v2. */
  async recording(id: string): Promise<Blob> {
    return this.#transport.exchange({ path: `${this.#of(id)}/recording` }, (response) => response.blob());
  }

  #of(id: string): string {
    return `${this.#path}/${checkName("process id", id)}`;
  }

  #start(request: ProcessRequest): Call {
    return { method: "POST", path: this.#path, json: { ...request, id: request.id ?? randomName("p_") } };
  }

  /** A break after a heartbeat starts the attempts afresh, since a long wait may outlast many gateways. */
  async #result(call: Call, { maxOutput, signal }: WaitOptions): Promise<Result> {
    const read = async (response: Response) => {
      const chunks: Uint8Array[] = [];
      try {
        for await (const chunk of this.#transport.chunks(response, signal)) chunks.push(chunk);
        return JSON.parse(new TextDecoder().decode(join(chunks))) as Result;
      } catch (thrown) {
        if (chunks[0]?.[0] === 0x0a) return undefined;
        throw thrown;
      }
    };
    for (let breaks = 0; breaks <= maxBreaks; breaks++) {
      const result = await this.#transport.exchange(
        { ...call, query: { wait: true, max_output: maxOutput }, signal },
        read,
      );
      if (result) return result;
      await sleep(backoff(0), signal);
    }
    throw new BerthError("connection_failed", `the connection broke ${maxBreaks} times before the process ended`);
  }
}
