import { BerthError } from "./errors.js";
import { Lines, parseLine } from "./lines.js";
import { checkName, randomName } from "./names.js";
import { backoff, sleep } from "./timing.js";
import type { Call, Transport } from "./transport.js";
import type * as api from "./types.js";

/** How often in a row a cell is followed again with no event between. */
const maxCellBreaks = 100;
const interruptTimeout = 10_000;

/** The first rows of a DataFrame. A missing value is null, and a time is in ISO 8601. */
export interface Table {
  columns: string[];
  index: unknown[];
  rows: unknown[][];
  total_rows: number;
}

/** One thing that a cell showed. A property is undefined unless it has that type. */
export class CodeResult {
  /** `raw` has every type, by its MIME name. */
  constructor(readonly raw: api.CellResult) {}

  /** Whether it is the value of the cell's last expression, and not a display. */
  get main(): boolean {
    return this.raw.main === true;
  }

  get text(): string | undefined {
    return this.#string("text/plain");
  }

  get html(): string | undefined {
    return this.#string("text/html");
  }

  get json(): unknown {
    return this.raw["application/json"];
  }

  get table(): Table | undefined {
    return this.raw["application/vnd.berth.table+json"] as Table | undefined;
  }

  get png(): Uint8Array | undefined {
    return this.decoded("image/png");
  }

  /** Returns the bytes of a type that travels as base64, such as "image/jpeg" or "application/pdf". */
  decoded(mime: string): Uint8Array | undefined {
    const text = this.#string(mime);
    try {
      return text === undefined ? undefined : Uint8Array.from(atob(text), (byte) => byte.charCodeAt(0));
    } catch {
      throw new BerthError("invalid_frame", `the result's ${mime} is not base64`);
    }
  }

  toJSON(): api.CellResult {
    return this.raw;
  }

  #string(mime: string): string | undefined {
    const value = this.raw[mime];
    return typeof value === "string" ? value : undefined;
  }
}

/** An ended cell with all that it reported. It has an error unless its status is "ok". */
export interface CodeExecution extends Omit<api.Execution, "results"> {
  results: CodeResult[];
  /** The value of the cell's last expression, as plain text. */
  text?: string;
}

/** The callbacks get what a cell reports as it comes: in order, and each part once. A promise is waited for. */
export interface CellOptions extends api.Abortable {
  onStdout?: (text: string) => unknown;
  onStderr?: (text: string) => unknown;
  onResult?: (result: CodeResult) => unknown;
}

/** Gathers the events of one cell, over as many connections as that takes. */
export class CellReader {
  readonly #transport: Transport;
  readonly #codePath: string;
  readonly #path: string;
  readonly #options: CellOptions;
  readonly #results: CodeResult[] = [];
  readonly #text = { stdout: "", stderr: "" };
  #last = 0;
  #cell?: api.Cell;
  #error?: api.CellError;
  /** It stays set if the callback fails. */
  #inCallback = false;

  constructor(transport: Transport, sessionPath: string, id: string, options: CellOptions) {
    this.#transport = transport;
    this.#codePath = `${sessionPath}/code`;
    this.#path = `${this.#codePath}/${checkName("cell id", id)}`;
    this.#options = options;
  }

  /** Sends the cell, and interrupts it if the caller gives up. */
  async run(request: api.CodeRequest): Promise<CodeExecution> {
    const { signal } = this.#options;
    signal?.throwIfAborted();
    try {
      return await this.#follow({ method: "POST", path: this.#codePath, query: { stream: true }, json: request });
    } catch (thrown) {
      if (signal?.aborted || this.#inCallback) {
        await this.interrupt(AbortSignal.timeout(interruptTimeout)).catch(() => undefined);
      }
      throw thrown;
    }
  }

  wait(): Promise<CodeExecution> {
    return this.#follow(this.#rest());
  }

  interrupt(signal?: AbortSignal): Promise<void> {
    return this.#transport.send({ method: "POST", path: `${this.#path}/interrupt`, signal });
  }

  #rest(): Call {
    const query = { stream: true, generation: this.#cell?.generation };
    return { path: this.#path, query, headers: { "Last-Event-ID": String(this.#last) } };
  }

  /** Never repeats a call that was accepted, so that a session which has lost the cell cannot run it again. */
  async #follow(first: Call): Promise<CodeExecution> {
    const { signal } = this.#options;
    for (let call = first, breaks = 0; ; call = this.#rest()) {
      const response = await this.#transport.exchange({ ...call, signal }, (response) => response);
      const before = this.#last;
      try {
        return await this.#read(response);
      } catch (thrown) {
        breaks = this.#last > before ? 0 : breaks + 1;
        if (this.#inCallback || !BerthError.from(thrown).transient || breaks > maxCellBreaks) throw thrown;
      }
      await sleep(backoff(0), signal);
    }
  }

  async #read(response: Response): Promise<CodeExecution> {
    const lines = new Lines();
    for await (const chunk of this.#transport.chunks(response, this.#options.signal)) {
      for (const line of lines.add(chunk)) {
        if (!line.startsWith("data: ")) continue;
        const event = parseLine<api.CellEvent>(line.slice(6));
        await this.#add(event);
        if (event.type === "end" && event.cell) return this.#execution(event.cell);
        this.#options.signal?.throwIfAborted();
      }
    }
    throw new BerthError("connection_failed", `the connection to ${this.#transport.url} ended before the cell did`);
  }

  async #add({ id, type, cell, error, text = "", result = {} }: api.CellEvent): Promise<void> {
    this.#last = id;
    this.#cell = cell ?? this.#cell;
    this.#error = error ?? this.#error;
    if (type === "stdout" || type === "stderr") {
      this.#text[type] += text;
      await this.#tell(type === "stdout" ? this.#options.onStdout : this.#options.onStderr, text);
    } else if (type === "result") {
      const shown = new CodeResult(result);
      this.#results.push(shown);
      await this.#tell(this.#options.onResult, shown);
    }
  }

  async #tell<T>(callback: ((value: T) => unknown) | undefined, value: T): Promise<void> {
    this.#inCallback = true;
    await callback?.(value);
    this.#inCallback = false;
  }

  #execution(cell: api.Cell): CodeExecution {
    const text = this.#results.find((result) => result.main)?.text;
    return { ...cell, ...this.#text, results: this.#results, error: this.#error, text };
  }
}

/** The sets of variables in which a session's cells run. */
export class Contexts {
  readonly #transport: Transport;
  readonly #path: string;

  constructor(transport: Transport, path: string) {
    this.#transport = transport;
    this.#path = path;
  }

  /** Oldest first. It does not wake the session. */
  async list(): Promise<api.CodeContext[]> {
    return (await this.#transport.json<api.ContextList>({ path: this.#path })).contexts;
  }

  /** Resolves to a context, by default with a random name, once its kernel is ready. */
  create(request: api.ContextRequest = {}): Promise<api.CodeContext> {
    const json = { ...request, name: request.name || randomName("x_") };
    return this.#transport.json({ method: "POST", path: this.#path, json });
  }

  /** Ends its cells, and has it forget its variables. It is never retried. */
  async restart(name: string): Promise<api.CodeContext> {
    return this.#transport.json({ method: "POST", path: `${this.#of(name)}/restart`, once: true });
  }

  /** Stops the cells that run or wait in it, and keeps its variables. It is never retried. */
  async interrupt(name: string): Promise<void> {
    return this.#transport.send({ method: "POST", path: `${this.#of(name)}/interrupt`, once: true });
  }

  /** Ends its cells and its kernel, and forgets it. It is never retried. */
  async delete(name: string): Promise<void> {
    return this.#transport.send({ method: "DELETE", path: this.#of(name), once: true });
  }

  #of(name: string): string {
    return `${this.#path}/${checkName("context", name)}`;
  }
}
