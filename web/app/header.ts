import type { Session } from "../client/index.js";
import { onPress } from "./controls.js";
import { byId } from "./dom.js";
import type { PageStatus } from "./rules.js";
import { describeBedtime, describeState, describeUnstored, sessionName } from "./words.js";

/** By the ids of their buttons. */
export type HeaderActions = Record<"sleep" | "wake" | "share" | "fork" | "snapshot" | "rename" | "revoke" | "delete", () => unknown>;

/** The bar that names the session, says how it is, and has what can be done to it. */
export class Header {
  constructor(actions: HeaderActions) {
    for (const [id, action] of Object.entries(actions)) onPress(byId(id), action);
    byId("menu").addEventListener("click", () => byId("menu").hidePopover(), { capture: true });
  }

  render(status: PageStatus, session: Session | undefined, owner: boolean): void {
    const pill = byId("status");
    if (pill.dataset.state !== status) pill.dataset.state = pill.textContent = status;
    const name = session ? sessionName(session) : "Berth";
    const known = session && status !== "reconnecting" && status !== "offline";
    const facts = [
      known && describeState(session),
      known && describeBedtime(session, Date.now()),
      known && describeUnstored(session, Date.now()),
      session?.kept_snapshot && `kept snapshot ${session.kept_snapshot}`,
      name !== session?.id && session?.id,
    ];
    setText(byId("title"), name);
    setText(byId("subtitle"), facts.filter(Boolean).join(" · "));

    byId("actions").hidden = !session || !owner;
    const resting = status === "asleep" || status === "waking";
    byId("wake").hidden = !resting;
    byId("sleep").hidden = resting;
    byId<HTMLButtonElement>("sleep").disabled = status !== "awake" || session?.ephemeral === true;
  }
}

/** Leaves text that is the same alone, so that it can be selected. */
function setText(target: HTMLElement, text: string): void {
  if (target.textContent !== text) target.textContent = text;
}
