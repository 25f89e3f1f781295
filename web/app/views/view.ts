import type { Client, Session, SessionHandle } from "../../client/index.js";

/** What a view is given. Nothing that a view does unasked may wake the session. */
export interface Context {
  client: Client;
  handle: SessionHandle;
  /** The session as it was last seen. */
  session: () => Session;
  /** Reads the session again, after a change. */
  poll: () => Promise<void>;
  /** Offers to start a new session from a snapshot. */
  startFrom: (snapshot: string) => Promise<void>;
  /** Aborts when the view is left. */
  signal: AbortSignal;
}

export interface View {
  element: HTMLElement;
  /** Called once the view is shown, and whenever the session may have changed. */
  update?: () => void;
}

/** Runs `step` now, and again after each pause for as long as the view is shown. A hidden tab skips its turns. */
export function repeat(pause: number, signal: AbortSignal, step: () => Promise<void>): void {
  const turn = async () => {
    if (signal.aborted) return;
    if (!document.hidden) await step();
    setTimeout(() => void turn(), pause);
  };
  void turn();
}
