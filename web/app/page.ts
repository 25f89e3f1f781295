import { BerthError, Client, randomName, type Session } from "../client/index.js";
import { boundSession, loadToken, type Place, saveToken, showPlace } from "./address.js";
import { type Action, hideCard, showCrashed, showDeleted, showError, showProgress, showSignIn } from "./cards.js";
import { byId } from "./dom.js";
import { downloadRecording, share } from "./export.js";
import { Header } from "./header.js";
import { failureStatus, hint, type PageStatus, socketStatus } from "./rules.js";
import { Screen } from "./screen.js";
import { recentSessions } from "./sessions.js";
import { hideToast, showToast } from "./toast.js";
import { Visit } from "./visit.js";

/** Gets to a session, and returns its id. */
type Route = (client: Client) => string | Promise<string>;

/** Decides which session is on the screen, and what to offer when there is none. */
export class Page {
  readonly #screen: Screen = new Screen({
    onFit: (size) => this.#visit?.resize(size),
    onLeave: () => this.#header.focus(),
  });

  readonly #header: Header = new Header({
    openSession: (session) => this.open({ session }),
    newSession: () => this.#newSession(),
    openTerminal: (id) => (id === this.#visit?.terminal ? this.#screen.focus() : this.#visit?.openTerminal(id)),
    newTerminal: () => this.#act((visit) => visit.newTerminal()),
    sleep: () => this.#act((visit) => visit.client.session(visit.session).pause()),
    share: () => this.#act((visit) => share(visit.client, visit.session, visit.terminal)),
    downloadRecording: () =>
      this.#act(async (visit) => visit.terminal && downloadRecording(visit.client, visit.session, visit.terminal)),
  });

  #place: Place = {};
  #client: Client | undefined;
  #sessions: Session[] | undefined;
  #visit: Visit | undefined;
  /** The status while there is no visit. */
  #status: PageStatus = "connecting";
  /** Counts calls of #go, so that the answers to an older one are ignored. */
  #journey = 0;
  /** Kept until a creation succeeds, so that a retry or a double click makes one session. */
  #creationKey = randomName("page-");

  /** Shows the place; with no session named, the newest, or else a new one. */
  open(place: Place): void {
    void this.#go(place, async (client) => {
      const named = place.session ?? boundSession(loadToken() ?? "");
      if (named) return named;
      const sessions = await recentSessions(client);
      return sessions?.[0]?.id ?? this.#create(client);
    });
  }

  /** Brings the lists of sessions and terminals up to date. */
  refresh(): void {
    // A failure leaves the old lists; the socket is what reports trouble.
    if (this.#visit?.socket.state === "open") this.#visit.refresh().catch(() => undefined);
    void this.#refreshSessions();
  }

  async #refreshSessions(): Promise<void> {
    const client = this.#client;
    if (!client || this.#status === "signed out" || boundSession(loadToken() ?? "")) return;
    const sessions = await recentSessions(client).catch(() => this.#sessions);
    if (client !== this.#client) return;
    this.#sessions = sessions;
    this.#render();
  }

  #newSession(): void {
    void this.#go({}, (client) => this.#create(client));
  }

  async #create(client: Client): Promise<string> {
    if (client === this.#client) showProgress("Starting a session", "Your own Linux machine will be ready in a moment.");
    const session = await client.sessions.create({}, { idempotencyKey: this.#creationKey });
    this.#creationKey = randomName("page-");
    return session.id;
  }

  #restore(session: string): void {
    void this.#go(this.#place, async (client) => {
      showProgress("Restoring the session", "It is going back to its last stored state.");
      return (await client.session(session).resume()).id;
    });
  }

  async #go(place: Place, route: Route): Promise<void> {
    const journey = ++this.#journey;
    this.#visit?.close();
    this.#visit = this.#client = undefined;
    if (!place.session || place.session !== this.#place.session) this.#screen.clear();
    this.#place = place;
    this.#status = "connecting";
    hideCard();
    hideToast();
    try {
      const token = loadToken();
      if (boundSession(token ?? "")) this.#sessions = undefined;
      this.#render();
      const client = (this.#client = new Client({ url: location.origin, token }));
      const session = await route(client);
      if (journey !== this.#journey) return;
      this.#place = { ...place, session };
      hideCard();
      this.#visit = new Visit(client, session, place.terminal, this.#screen, {
        onChange: () => this.#render(),
        onFailure: (error) => void this.#failed(error, () => this.open(this.#place)),
      });
      this.#render();
    } catch (thrown) {
      if (journey === this.#journey) await this.#failed(BerthError.from(thrown), () => void this.#go(place, route));
      return;
    }
    await this.#refreshSessions();
  }

  async #failed(error: BerthError, retry: () => void): Promise<void> {
    if (error.code === "generation_changed") {
      this.open(this.#place);
      return showToast("warning", "The session was restored to its last stored state. Anything after that is lost.");
    }
    const journey = this.#journey;
    const status = (this.#status = failureStatus(error));
    const { session } = this.#place;
    this.#visit = undefined;
    if (status === "signed out") this.#sessions = undefined;
    hideToast();
    this.#render();

    const signIn = (token: string) => {
      saveToken(token);
      retry();
    };
    if (status === "signed out") return showSignIn(error, signIn);

    const [record] = await Promise.all([
      status === "crashed" && session ? this.#client?.session(session).get().catch(() => undefined) : undefined,
      this.#refreshSessions(),
    ]);
    if (journey !== this.#journey) return;
    const again: Action = { label: "Try again", run: retry };
    const fresh: Action[] = this.#sessions ? [{ label: "New session", run: () => this.#newSession() }] : [];
    if (status === "crashed" && session) {
      const restore: Action = { label: "Restore", run: () => this.#restore(session) };
      showCrashed(error, record, this.#sessions ? [restore, ...fresh] : [again]);
    } else if (status === "deleted") {
      showDeleted(error, fresh);
    } else {
      const run = () => showSignIn(new BerthError("token_missing", "no token was given"), signIn);
      showError(error, error.code === "forbidden" ? [{ label: "Use another token", run }] : [again]);
    }
  }

  /** Runs one of the header's actions and gives the keyboard back. A failure leaves the terminal as it is. */
  async #act(action: (visit: Visit) => Promise<unknown>): Promise<void> {
    this.#screen.focus();
    try {
      if (this.#visit) await action(this.#visit);
    } catch (thrown) {
      showToast("error", BerthError.from(thrown).message);
    }
  }

  #render(): void {
    const visit = this.#visit;
    const status = visit ? socketStatus(visit.socket.state, visit.socket.session?.state) : this.#status;
    const readOnly = visit?.socket.readOnly ?? false;
    if (visit?.terminal) this.#place = { session: visit.session, terminal: visit.terminal };
    showPlace(this.#place);
    document.title = [this.#place.terminal, status, "Berth"].filter(Boolean).join(" · ");
    const line = byId("hint");
    line.title = line.textContent = visit?.terminal ? hint(status, readOnly, visit.obstacle) : (visit?.socket.error?.message ?? "");
    this.#header.render({
      status,
      sessions: this.#sessions,
      session: this.#place.session,
      terminals: visit?.terminals ?? [],
      terminal: visit?.terminal,
      live: visit?.socket.session !== undefined,
      readOnly,
    });
  }
}
