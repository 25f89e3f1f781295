import { BerthError, type Client, type Session } from "../client/index.js";

export const maxSessions = 200;
/** However many events come, the list is read at most this often: the longer it is, the more a reading costs. */
const pace = (listed = 0) => 500 + 25 * listed;

/** Returns the newest sessions that are not terminated, or undefined if the token may not list. */
export async function recentSessions(client: Client): Promise<Session[] | undefined> {
  const sessions: Session[] = [];
  try {
    for await (const session of client.sessions.list()) {
      if (session.state !== "terminated" && sessions.push(session) === maxSessions) break;
    }
  } catch (thrown) {
    if (BerthError.from(thrown).code === "forbidden") return undefined;
    throw thrown;
  }
  return sessions;
}

/** The list of sessions, kept up to date by the stream of events. A failure leaves the old list. */
export class Roster {
  /** Undefined if the token cannot list sessions. */
  sessions: Session[] | undefined;
  #client: Client | undefined;
  #following: AbortController | undefined;
  #due = false;
  #readings = 0;
  #shown = 0;

  constructor(private readonly onChange: () => void) {}

  use(client: Client | undefined): void {
    if (client === this.#client) return;
    this.rest();
    this.#client = client;
    this.sessions = undefined;
  }

  /** Reads the list, and follows events from then on. */
  async refresh(): Promise<void> {
    const client = this.#client;
    const reading = ++this.#readings;
    if (!client) return;
    const sessions = await recentSessions(client).catch(() => this.sessions);
    if (client !== this.#client || reading < this.#shown) return;
    this.#shown = reading;
    this.sessions = sessions;
    if (sessions && !this.#following && !document.hidden) void this.#follow(client);
    this.onChange();
  }

  /** Hangs up until the next refresh. A browser has only six connections to a server for all its tabs. */
  rest(): void {
    this.#following?.abort();
    this.#following = undefined;
  }

  async #follow(client: Client): Promise<void> {
    const following = (this.#following = new AbortController());
    try {
      for await (const { kind } of await client.events({ kinds: ["session", "process"], signal: following.signal })) {
        if (kind === "session.checkpoint" || this.#due) continue;
        this.#due = true;
        setTimeout(() => {
          this.#due = false;
          void this.refresh();
        }, pace(this.sessions?.length));
      }
    } catch {
      // The session's socket is what reports trouble, and the next refresh tries again.
    }
    if (this.#following === following) this.#following = undefined;
  }
}
