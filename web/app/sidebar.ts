import type { Session } from "../client/index.js";
import { link } from "./address.js";
import { text } from "./controls.js";
import { byId, element, redraw } from "./dom.js";
import { maxSessions } from "./roster.js";
import { sessionStatus } from "./rules.js";
import { describeState, sessionName } from "./words.js";

/** The list of sessions. On a narrow screen it is a drawer. */
export class Sidebar {
  readonly #filter = byId<HTMLInputElement>("filter");

  constructor(handlers: { onFilter: () => void; newSession: () => void }) {
    this.#filter.oninput = handlers.onFilter;
    byId("new-session").onclick = () => {
      this.#slide(false);
      handlers.newSession();
    };
    byId("drawer").onclick = () => {
      this.#slide(true);
      byId("new-session").focus();
    };
    byId("scrim").onclick = byId("sessions").onclick = () => this.#slide(false);
    byId("sidebar").onkeydown = ({ key }) => {
      if (key !== "Escape") return;
      this.#slide(false);
      byId("drawer").focus();
    };
  }

  /** Without `sessions` there is no sidebar. Each link keeps the view. */
  render(sessions: Session[] | undefined, current: string | undefined, view: string | undefined): void {
    byId("sidebar").hidden = byId("drawer").hidden = !sessions;
    if (!sessions) return;
    const wanted = this.#filter.value.trim().toLowerCase();
    const rows = sessions
      .filter((session) => `${sessionName(session)} ${session.id} ${sessionStatus(session.state)}`.toLowerCase().includes(wanted))
      .map((session) => {
        const row = element(
          "a",
          { href: link({ session: session.id, view }), ariaCurrent: session.id === current ? "page" : null },
          text("name", sessionName(session)),
          text("why", describeState(session)),
        );
        Object.assign(row.dataset, { key: session.id, state: sessionStatus(session.state) });
        return row;
      });
    redraw(byId("sessions"), rows.length > 0 ? rows : [element("p", {}, wanted ? "No session matches." : "No sessions yet.")]);
    const awake = sessions.filter(({ state }) => state === "running").length;
    byId("tally").textContent = `${awake} of ${sessions.length === maxSessions ? "the newest " : ""}${sessions.length} awake`;
  }

  #slide(open: boolean): void {
    document.body.classList.toggle("drawer-open", open);
    byId("drawer").ariaExpanded = String(open);
  }
}
