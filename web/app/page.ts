import { BerthError, Client, randomName, type Session, type SessionHandle } from "../client/index.js";
import { createSession, deleteSession, forkSession, renameSession, revokeLinks, takeSnapshot } from "./actions.js";
import { boundSession, loadToken, type Place, saveToken, showPlace } from "./address.js";
import { type Action, hideCard, showCrashed, showDeleted, showError, showProgress, showSignIn } from "./cards.js";
import { attempt } from "./controls.js";
import { byId } from "./dom.js";
import { Header } from "./header.js";
import { Panel } from "./panel.js";
import { recentSessions, Roster } from "./roster.js";
import { failureStatus, hint, type PageStatus, socketStatus } from "./rules.js";
import { Screen } from "./screen.js";
import { share } from "./share.js";
import { Sidebar } from "./sidebar.js";
import { hideToast, showToast } from "./toast.js";
import { Toolbar } from "./toolbar.js";
import { openLink } from "./views/previews.js";
import { Visit } from "./visit.js";
import { describeReason, inTrouble, sessionName } from "./words.js";

/** Gets to a session, and returns its id. */
type Route = (client: Client) => string | Promise<string>;

/** Decides which session is on the screen, and what to offer when there is none. */
export class Page {
  readonly #screen: Screen = new Screen({
    onFit: (size) => this.#visit?.resize(size),
    onLeave: () => this.#toolbar.focus(),
    onLink: (address) => void attempt(() => openLink(address, this.#visit?.socket.readOnly ? undefined : this.#visit?.handle)),
  });
  readonly #toolbar = new Toolbar(this.#screen);
  readonly #roster = new Roster(() => this.#render());
  readonly #sidebar = new Sidebar({ onFilter: () => this.#render(), newSession: () => void this.#newSession() });
  readonly #panel = new Panel((view) => {
    this.#place = { ...this.#place, view };
    this.#render();
    if (!view) this.#screen.focus();
  });
  readonly #header = new Header({
    sleep: () => this.#act((handle) => handle.pause()),
    wake: () => this.#act((handle) => handle.resume()),
    share: () => this.#act((handle) => share(handle, this.#visit?.terminal)),
    fork: () => this.#act(async (handle, session) => this.#openNew(await forkSession(handle, session))),
    snapshot: () => this.#act(async (handle) => (await takeSnapshot(handle)) && this.#place.view === "snapshots" && this.#panel.close()),
    rename: () => this.#act(renameSession),
    revoke: () => this.#act(revokeLinks),
    // A crashed session has no socket to tell of its end.
    delete: () => this.#act(async (handle, session) => (await deleteSession(handle, session)) && !this.#visit && this.open(this.#place)),
  });

  #place: Place = {};
  #token: string | undefined;
  #client: Client | undefined;
  #visit: Visit | undefined;
  /** The status while there is no visit, and the session if that is because it has crashed. */
  #status: PageStatus = "connecting";
  #wreck: Session | undefined;
  /** Counts calls of #go, so that the answers to an older one are ignored. */
  #journey = 0;
  /** Kept until a creation succeeds, so that a retry makes one session. */
  #creationKey = randomName("page-");

  /** Shows the place; with no session named, the newest, or else a new one. */
  open(place: Place): void {
    void this.#go(place, async (client) => {
      const named = place.session ?? boundSession(loadToken() ?? "");
      if (named) return named;
      const sessions = await recentSessions(client);
      return sessions?.[0]?.id ?? this.#createFirst(client);
    });
  }

  /** Brings the lists of sessions and terminals up to date. */
  refresh(): void {
    if (document.hidden) return this.#roster.rest();
    // A failure leaves the old lists; the socket is what reports trouble.
    if (this.#visit?.socket.state === "open") this.#visit.refresh().catch(() => undefined);
    void this.#roster.refresh();
  }

  async #newSession(snapshot?: string): Promise<void> {
    if (this.#client) this.#openNew(await createSession(this.#client, snapshot));
  }

  #openNew(session: string | undefined): void {
    if (session) this.open({ session });
  }

  async #createFirst(client: Client): Promise<string> {
    if (client === this.#client) showProgress("Starting a session", "Your own Linux machine will be ready in a moment.");
    const session = await client.sessions.create({}, { idempotencyKey: this.#creationKey });
    this.#creationKey = randomName("page-");
    return session.id;
  }

  #restore(session: string): void {
    void this.#go(this.#place, async (client) => {
      showProgress("Restoring the session", "It is coming back with its newest files.");
      return (await client.session(session).resume()).id;
    });
  }

  /** Returns the client for the tab's token, which a new link may have changed. */
  #signIn(): Client {
    const token = loadToken();
    if (token !== this.#token) this.#client = undefined;
    this.#token = token;
    this.#client ??= new Client({ url: location.origin, token });
    this.#roster.use(boundSession(token ?? "") ? undefined : this.#client);
    return this.#client;
  }

  async #go(place: Place, route: Route): Promise<void> {
    const journey = ++this.#journey;
    this.#visit?.close();
    this.#visit = this.#wreck = undefined;
    if (!place.session || place.session !== this.#place.session) this.#screen.clear();
    this.#place = place;
    this.#status = "connecting";
    hideCard();
    hideToast();
    try {
      const client = this.#signIn();
      this.#render();
      const session = await route(client);
      // The sidebar takes its room first, so that the terminal opens at the size it will keep.
      if (this.#roster.sessions) void this.#roster.refresh();
      else await this.#roster.refresh();
      if (journey !== this.#journey) return;
      this.#place = { ...place, session };
      hideCard();
      this.#visit = new Visit(client.session(session), { terminal: place.terminal, mayWake: !place.session }, this.#screen, {
        onChange: () => this.#render(),
        onFailure: (error) => void this.#failed(error, () => this.open(this.#place)),
      });
      this.#render();
    } catch (thrown) {
      if (journey === this.#journey) await this.#failed(BerthError.from(thrown), () => void this.#go(place, route));
    }
  }

  async #failed(error: BerthError, retry: () => void): Promise<void> {
    if (error.code === "generation_changed") {
      this.open(this.#place);
      return showToast("warning", "The session was restarted, or went back to an earlier state.");
    }
    const journey = this.#journey;
    const status = (this.#status = failureStatus(error));
    const { session } = this.#place;
    this.#visit = undefined;
    if (status === "signed out") this.#roster.use(undefined);
    hideToast();
    this.#render();

    const signIn = (token: string) => {
      saveToken(token);
      retry();
    };
    if (status === "signed out") return showSignIn(error, signIn);

    const [record] = await Promise.all([
      status === "crashed" && session ? this.#client?.session(session).get().catch(() => undefined) : undefined,
      this.#roster.refresh(),
    ]);
    if (journey !== this.#journey) return;
    const owner = this.#roster.sessions !== undefined;
    const again: Action = { label: "Try again", run: retry };
    const fresh: Action[] = owner ? [{ label: "New session", run: () => void this.#newSession() }] : [];
    if (status === "crashed" && session) {
      this.#wreck = owner ? record : undefined;
      this.#render();
      showCrashed(error, record, owner ? [{ label: "Restore", run: () => this.#restore(session) }, ...fresh] : [again]);
    } else if (status === "deleted") {
      showDeleted(error, fresh);
    } else {
      const run = () => showSignIn(new BerthError("token_missing", "no token was given"), signIn);
      showError(error, error.code === "forbidden" ? [{ label: "Use another token", run }] : [again]);
    }
  }

  get #session(): Session | undefined {
    return this.#visit?.session ?? this.#wreck;
  }

  /** Runs one of the header's actions and gives the keyboard back. */
  async #act(action: (handle: SessionHandle, session: Session) => Promise<unknown>): Promise<void> {
    this.#screen.focus();
    if (this.#client && this.#session) await action(this.#client.session(this.#session.id), this.#session);
    await this.#visit?.poll();
  }

  #render(): void {
    const [visit, session, client] = [this.#visit, this.#session, this.#client];
    const status = visit ? socketStatus(visit.socket.state, visit.socket.session?.state) : this.#status;
    const readOnly = visit?.socket.readOnly ?? false;
    const sessions = this.#roster.sessions?.map((listed) => (listed.id === session?.id ? session : listed));
    if (visit?.terminal) this.#place = { ...this.#place, terminal: visit.terminal };
    showPlace(this.#place);
    document.title = [session && sessionName(session), status, "Berth"].filter(Boolean).join(" · ");

    this.#sidebar.render(sessions, this.#place.session, this.#place.view);
    this.#header.render(status, session, sessions !== undefined);
    this.#toolbar.render(visit);
    const context = client && session && {
      client,
      handle: client.session(session.id),
      session: () => this.#session ?? session,
      poll: async () => visit?.poll(),
      startFrom: (snapshot: string) => this.#newSession(snapshot),
    };
    this.#panel.render(this.#place.view, readOnly ? "watch" : sessions ? "owner" : "attach", context);
    visit?.setCovered(this.#panel.covering);

    const typing = visit?.terminal !== undefined && !this.#panel.covering;
    const line = byId("hint");
    const usual = typing ? hint(status, readOnly, visit.obstacle) : (visit?.socket.error?.message ?? "");
    const awake = status === "awake" ? session : undefined;
    const reason = awake ? describeReason(awake) : "";
    const troubled = awake !== undefined && inTrouble(awake);
    line.title = line.textContent = troubled ? reason : usual || reason;
    line.classList.toggle("trouble", troubled);
  }
}
