import { Credentials, type TokenProvider } from "./credentials.js";
import { BerthError } from "./errors.js";
import { checkName, randomName } from "./names.js";
import { SessionSocket, type SocketOptions, type WebSocketClass } from "./socket.js";
import type {
  CreateRequest,
  Problem,
  Process,
  Session,
  SessionList,
  State,
  Token,
  TokenRequest,
  UpdateRequest,
} from "./types.js";

export interface ClientOptions {
  /** The gateway, such as "http://127.0.0.1:7681". */
  url: string;
  /** Give this, `tokenProvider`, or both. */
  token?: string;
  /** Called when there is no token, when one is refused, and shortly before a socket's token lapses. */
  tokenProvider?: TokenProvider;
  fetch?: typeof fetch;
  /** Needed before Node 22, which has none of its own. */
  WebSocket?: WebSocketClass;
}

/** Berth's API. Every failure is a BerthError. */
export class Client {
  readonly #base: string;
  readonly #credentials: Credentials;
  readonly #fetch: typeof fetch;
  readonly #WebSocket: WebSocketClass | undefined;

  constructor(options: ClientOptions) {
    const url = options.url.trim().replace(/\/+$/, "");
    if (!/^https?:\/\/[^/]/.test(url)) throw new BerthError("invalid_request", "url must start with http:// or https://");
    this.#base = `${url}/v1/sessions`;
    this.#credentials = new Credentials(options.token, options.tokenProvider);
    this.#fetch = options.fetch ?? ((input, init) => fetch(input, init));
    this.#WebSocket = options.WebSocket ?? globalThis.WebSocket;
  }

  /** Resolves once a command can run. Calls with the same key create one session. */
  async createSession(request: CreateRequest = {}, idempotencyKey = randomName("k")): Promise<Session> {
    return this.#json("POST", "", request, { "Idempotency-Key": idempotencyKey });
  }

  async listSessions(filter: { limit?: number; cursor?: string; state?: State } = {}): Promise<SessionList> {
    const query = new URLSearchParams();
    for (const [name, value] of Object.entries(filter)) {
      if (value) query.set(name, String(value));
    }
    const page = await this.#json<SessionList>("GET", `?${query}`);
    return { ...page, sessions: page.sessions ?? [] };
  }

  async getSession(id: string): Promise<Session> {
    return this.#json("GET", sessionPath(id));
  }

  async updateSession(id: string, request: UpdateRequest): Promise<Session> {
    return this.#json("PATCH", sessionPath(id), request);
  }

  async deleteSession(id: string): Promise<void> {
    await this.#request("DELETE", sessionPath(id));
  }

  /** Resolves once the session is stored. */
  async pauseSession(id: string): Promise<Session> {
    return this.#json("POST", `${sessionPath(id)}/pause`);
  }

  /** Wakes a session, or restores a crashed one in a new generation. */
  async resumeSession(id: string): Promise<Session> {
    return this.#json("POST", `${sessionPath(id)}/resume`);
  }

  async mintToken(id: string, request: TokenRequest = {}): Promise<Token> {
    return this.#json("POST", `${sessionPath(id)}/tokens`, request);
  }

  /** Revokes every token minted for the session. */
  async revokeTokens(id: string): Promise<void> {
    await this.#request("DELETE", `${sessionPath(id)}/tokens`);
  }

  /** Oldest first. */
  async listProcesses(id: string): Promise<Process[]> {
    const list = await this.#json<{ processes: Process[] | null }>("GET", `${sessionPath(id)}/processes`);
    return list.processes ?? [];
  }

  async getProcess(id: string, process: string): Promise<Process> {
    return this.#json("GET", processPath(id, process));
  }

  async killProcess(id: string, process: string): Promise<void> {
    const response = await this.#request("POST", `${processPath(id, process)}/kill`);
    await response.body?.cancel();
  }

  /** Returns a terminal's retained output as asciicast v2. */
  async getRecording(id: string, process: string): Promise<Blob> {
    const response = await this.#request("GET", `${processPath(id, process)}/recording`);
    return this.#transfer(() => response.blob());
  }

  /** Opens the session's socket. Close it when done. */
  connect(id: string, options: SocketOptions = {}): SessionSocket {
    if (!this.#WebSocket) {
      throw new BerthError("invalid_request", "this runtime has no WebSocket: pass one, such as the ws package's");
    }
    const url = `${this.#base.replace(/^http/, "ws")}${sessionPath(id)}/socket`;
    return new SessionSocket(url, this.#credentials, this.#WebSocket, options);
  }

  async #json<T>(method: string, path: string, body?: object, headers?: Record<string, string>): Promise<T> {
    const response = await this.#request(method, path, body, headers);
    return this.#transfer(() => response.json() as Promise<T>);
  }

  async #request(method: string, path: string, body?: object, headers?: Record<string, string>): Promise<Response> {
    const fetch = this.#fetch; // a browser's fetch refuses to be called as another object's method
    const send = (token: string) =>
      this.#transfer(() =>
        fetch(this.#base + path, {
          method,
          headers: { Authorization: `Bearer ${token}`, ...(body && { "Content-Type": "application/json" }), ...headers },
          body: body && JSON.stringify(body),
        }),
      );
    let response = await send(await this.#credentials.current());
    if (response.status === 401 && this.#credentials.renewable) {
      await response.body?.cancel();
      response = await send(await this.#credentials.renew());
    }
    if (!response.ok) throw await refusal(response);
    return response;
  }

  async #transfer<T>(step: () => Promise<T>): Promise<T> {
    try {
      return await step();
    } catch (cause) {
      const detail = `no usable answer came from ${this.#base}: ${BerthError.from(cause).message}`;
      throw new BerthError("connection_failed", detail, undefined, { cause });
    }
  }
}

function sessionPath(id: string): string {
  return `/${checkName("session id", id)}`;
}

function processPath(id: string, process: string): string {
  return `${sessionPath(id)}/processes/${checkName("process id", process)}`;
}

/** A proxy on the way may answer with something other than a problem document. */
async function refusal(response: Response): Promise<BerthError> {
  const problem = (await response.json().catch(() => null)) as Problem | null;
  if (typeof problem?.code === "string" && typeof problem.detail === "string") return BerthError.fromProblem(problem);
  return new BerthError("connection_failed", `the server answered with HTTP status ${response.status}`);
}
