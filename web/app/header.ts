import type { Session } from "../client/index.js";
import { byId, element } from "./dom.js";
import { type PageStatus, sessionStatus } from "./rules.js";

export interface HeaderView {
  status: PageStatus;
  /** Undefined if the token cannot list sessions. */
  sessions: Session[] | undefined;
  session: string | undefined;
  terminals: string[];
  terminal: string | undefined;
  /** Whether there is a socket that has been open and has not ended. */
  live: boolean;
  readOnly: boolean;
}

export interface HeaderActions {
  openSession(id: string): void;
  newSession(): void;
  openTerminal(id: string): void;
  newTerminal(): Promise<void>;
  sleep(): Promise<void>;
  share(): Promise<void>;
  downloadRecording(): Promise<void>;
}

/** The bar at the top. Rendering touches only what changed, so focus and an open picker survive it. */
export class Header {
  readonly #picker = byId<HTMLSelectElement>("sessions");
  readonly #tabs = byId("tabs");
  readonly #actions: HeaderActions;
  #shownSessions = "";
  #shownTabs = "";

  constructor(actions: HeaderActions) {
    this.#actions = actions;
    this.#picker.onchange = () => actions.openSession(this.#picker.value);
    this.#tabs.onkeydown = (event) => this.#moveAmongTabs(event);
    byId("new-session").onclick = () => actions.newSession();
    oneAtATime(byId("new-terminal"), () => actions.newTerminal());
    oneAtATime(byId("sleep"), () => actions.sleep());
    oneAtATime(byId("share"), () => actions.share());
    oneAtATime(byId("recording"), () => actions.downloadRecording());
  }

  focus(): void {
    this.#tabs.querySelector<HTMLElement>('[aria-selected="true"]')?.focus();
  }

  render(view: HeaderView): void {
    const status = byId("status");
    if (status.dataset.state !== view.status) status.dataset.state = status.textContent = view.status;

    const owner = view.sessions !== undefined;
    byId("picker").hidden = !owner;
    byId("terminals").hidden = !view.live;
    byId("new-terminal").hidden = view.readOnly;
    byId("sleep").hidden = byId("share").hidden = !view.live || !owner;
    byId<HTMLButtonElement>("sleep").disabled = view.status !== "awake";
    byId("recording").hidden = !view.live || !view.terminal;
    this.#renderSessions(view.sessions ?? [], view.session);
    this.#renderTabs(view.terminals, view.terminal);
  }

  #renderSessions(sessions: Session[], current = ""): void {
    const labels = new Map(
      sessions.map(({ id, state, metadata }) => {
        const name = metadata?.name || id;
        return [id, id === current ? name : `${name} · ${sessionStatus(state)}`];
      }),
    );
    if (!labels.has(current)) labels.set(current, current || "No session");
    const shown = JSON.stringify([current, ...labels]);
    if (shown === this.#shownSessions) return;
    this.#shownSessions = shown;
    this.#picker.replaceChildren(...[...labels].map(([id, label]) => new Option(label, id, false, id === current)));
  }

  #renderTabs(terminals: string[], current: string | undefined): void {
    const shown = JSON.stringify([current, terminals]);
    if (shown === this.#shownTabs) return;
    this.#shownTabs = shown;
    const hadFocus = this.#tabs.contains(document.activeElement);
    this.#tabs.replaceChildren(
      ...terminals.map((id) => {
        const tab = element("button", { type: "button", tabIndex: id === current ? 0 : -1 }, id);
        tab.setAttribute("role", "tab");
        tab.setAttribute("aria-selected", String(id === current));
        tab.onclick = () => this.#actions.openTerminal(id);
        return tab;
      }),
    );
    this.#tabs.querySelector('[aria-selected="true"]')?.scrollIntoView({ block: "nearest", inline: "nearest" });
    if (hadFocus) this.focus();
  }

  #moveAmongTabs(event: KeyboardEvent): void {
    const tabs = [...this.#tabs.querySelectorAll("button")];
    const at = tabs.findIndex((tab) => tab === event.target);
    const to = { ArrowLeft: at - 1, ArrowRight: (at + 1) % tabs.length, Home: 0, End: -1 }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    tabs.at(to)?.focus();
  }
}

function oneAtATime(button: HTMLElement, action: () => Promise<void>): void {
  button.onclick = () => {
    if (button.hasAttribute("aria-disabled")) return;
    button.setAttribute("aria-disabled", "true");
    void action().finally(() => button.removeAttribute("aria-disabled"));
  };
}
