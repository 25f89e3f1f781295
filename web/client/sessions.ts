import { creation, type CreateOptions, SessionHandle } from "./session.js";
import { route, type Transport } from "./transport.js";
import type { Abortable, CreateRequest, Session, SessionList, State } from "./types.js";

export interface SessionFilter extends Abortable {
  state?: State;
  /** Only sessions that have all of these entries. */
  metadata?: Record<string, string>;
}

export class Sessions {
  readonly #transport: Transport;

  constructor(transport: Transport) {
    this.#transport = transport;
  }

  /** Resolves once a command can run. `await using` deletes the session, unless it has an `idempotencyKey`. */
  async create(request: CreateRequest = {}, options: CreateOptions = {}): Promise<SessionHandle> {
    const { id } = await this.#transport.json<Session>(creation(route("sessions"), request, options));
    return new SessionHandle(this.#transport, id, !options.idempotencyKey);
  }

  /** Yields sessions, newest first, and fetches pages as they are needed. */
  list({ state, metadata = {}, signal }: SessionFilter = {}): AsyncGenerator<Session> {
    const entries = Object.fromEntries(Object.entries(metadata).map(([key, value]) => [`metadata.${key}`, value]));
    const call = { path: route("sessions"), query: { limit: 100, state, ...entries }, signal };
    return this.#transport.pages(call, (page: SessionList) => page.sessions);
  }
}
