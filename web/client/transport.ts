import type { Credentials } from "./credentials.js";
import { BerthError } from "./errors.js";
import type { LocalFolders } from "./files.js";
import { checkName } from "./names.js";
import type { WebSocketClass } from "./socket.js";
import { backoff, sleep } from "./timing.js";
import type { Abortable, Content, Problem } from "./types.js";
import { isStreamed, itemsOf, StreamedBody } from "./upload.js";

const maxAttempts = 4;
const longestWaitSeconds = 5;

/** One call of the HTTP API. Unless `once` is set, it is safe to repeat. */
export interface Call extends Abortable {
  method?: "GET" | "POST" | "PUT" | "PATCH" | "DELETE";
  path: string;
  query?: Record<string, string | string[] | number | boolean | undefined>;
  headers?: Record<string, string>;
  json?: object;
  /** A function gives each attempt a stream of its own. */
  body?: Content | FormData | (() => AsyncIterable<Uint8Array>);
  once?: boolean;
}

/** Returns the path under /v1 that has these parts. It refuses any that could lead to another route. */
export function route(...parts: string[]): string {
  return `/v1/${parts.map((part) => checkName("the name", part)).join("/")}`;
}

/** How calls reach a gateway: with a token, and again where that is safe and may help. */
export class Transport {
  readonly #fetch: typeof fetch;
  readonly #WebSocket: WebSocketClass | undefined;

  constructor(
    readonly url: string,
    readonly credentials: Credentials,
    fetcher: typeof fetch,
    webSocket: WebSocketClass | undefined,
    readonly folders?: LocalFolders,
  ) {
    this.#fetch = fetcher;
    this.#WebSocket = webSocket;
  }

  get WebSocket(): WebSocketClass {
    if (this.#WebSocket) return this.#WebSocket;
    throw new BerthError("invalid_request", "this runtime has no WebSocket: pass one, such as the ws package's");
  }

  socketUrl(path: string): string {
    return this.url.replace(/^http/, "ws") + path;
  }

  /** Sends a request as it is: with no token, and once. */
  fetch(address: string, init: RequestInit): Promise<Response> {
    const fetch = this.#fetch; // a browser's fetch refuses to be called as another object's method
    return fetch(address, init);
  }

  json<T>(call: Call): Promise<T> {
    return this.exchange(call, (response) => response.json() as Promise<T>);
  }

  /** For a route whose answer is of no interest. */
  async send(call: Call): Promise<void> {
    await this.exchange(call, (response) => response.arrayBuffer());
  }

  /** Yields the items of every page. */
  async *pages<Page extends { next_cursor?: string }, Item>(
    call: Call,
    items: (page: Page) => Item[],
  ): AsyncGenerator<Item> {
    let cursor = call.query?.cursor;
    do {
      const page = await this.json<Page>({ ...call, query: { ...call.query, cursor } });
      yield* items(page);
      cursor = page.next_cursor;
    } while (cursor);
  }

  /** Makes the call and returns what `read` makes of a successful response. A refused token is replaced once. */
  async exchange<T>(call: Call, read: (response: Response) => T | Promise<T>): Promise<T> {
    const streamed = isStreamed(call.body);
    let renewed = !this.credentials.renewable;
    for (let failures = 0; ;) {
      try {
        return await read(await this.#attempt(call));
      } catch (thrown) {
        const error = this.explain(thrown, call.signal);
        if (error.problem?.status === 401 && !renewed) {
          renewed = true;
          await this.credentials.renew();
          if (streamed) throw error; // it cannot be sent again, but the caller's next has the new token
        } else if (call.once || streamed || !error.transient || hasQueued(call, error) || ++failures === maxAttempts) {
          throw error;
        } else {
          await sleep(
            backoff(failures - 1, Math.min(error.problem?.retry_after ?? 0, longestWaitSeconds)),
            call.signal,
          );
        }
      }
    }
  }

  /** Yields a response's bytes. Leaving the loop hangs up. */
  async *chunks(response: Response, signal?: AbortSignal): AsyncGenerator<Uint8Array> {
    try {
      if (response.body) yield* itemsOf(response.body);
    } catch (thrown) {
      throw this.explain(thrown, signal);
    }
  }

  /** Returns the BerthError for what a call threw. If the caller stopped the call, it throws their reason. */
  explain(thrown: unknown, signal?: AbortSignal): BerthError {
    signal?.throwIfAborted();
    if (thrown instanceof BerthError) return thrown;
    const detail = `no usable answer came from ${this.url}: ${BerthError.from(thrown).message}`;
    return new BerthError("connection_failed", detail, undefined, { cause: thrown });
  }

  async #attempt({ method = "GET", path, query = {}, headers, json, body, signal }: Call): Promise<Response> {
    const search = new URLSearchParams();
    for (const [name, value] of Object.entries(query)) {
      if (value === undefined || value === false) continue;
      for (const each of [value].flat()) search.append(name, String(each));
    }
    const authorization = `Bearer ${await this.credentials.current()}`;
    const content = typeof body === "function" ? body() : body;
    const upload = isStreamed(content) ? new StreamedBody(content) : undefined;
    const init: RequestInit & { duplex: "half" } = {
      method,
      headers: {
        Authorization: authorization,
        ...(json && { "Content-Type": "application/json" }),
        ...headers,
      },
      body: json ? JSON.stringify(json) : (upload?.stream ?? (content as BodyInit | undefined)),
      duplex: "half",
      cache: "no-store",
      signal,
      // Unless it may give up at a redirect, fetch keeps a copy of all that it streams.
      ...(upload && { redirect: "error", window: null }),
    };
    try {
      const response = await this.fetch(`${this.url}${path}?${search}`.replace(/\?$/, ""), init);
      if (!response.ok) throw await refusal(response);
      return response;
    } catch (thrown) {
      upload?.close();
      throw upload?.failure ?? thrown;
    }
  }
}

/** Whether the server has already waited for room as long as the call asked. */
function hasQueued({ query, json }: Call, error: BerthError): boolean {
  const asked = query?.queue ?? (json as { queue?: unknown } | undefined)?.queue;
  const lacksRoom = error.code === "no_capacity" || error.code === "host_disk_full" || error.problem?.status === 429;
  return Boolean(asked) && lacksRoom;
}

/** A proxy on the way may answer with something other than a problem document. */
async function refusal(response: Response): Promise<BerthError> {
  const problem = (await response.json().catch(() => null)) as Problem | null;
  if (typeof problem?.code === "string" && typeof problem.detail === "string") return BerthError.fromProblem(problem);
  return new BerthError("connection_failed", `the server answered with HTTP status ${response.status}`);
}
