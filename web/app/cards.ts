// The card that explains why there is no live terminal, and offers the way on.

import { BerthError, cleanToken, type Process, type Session } from "../client/index.js";
import { byId, element } from "./dom.js";
import { describeExit } from "./rules.js";

export interface Action {
  label: string;
  run(): void;
}

interface Card {
  /** Becomes data-kind. */
  kind: string;
  title: string;
  text: (Node | string)[];
  /** The server's own words. */
  detail?: string;
  field?: HTMLInputElement;
  /** The first is the default. */
  actions?: Action[];
}

const card = byId("card");

export function hideCard(): void {
  card.hidden = true;
  card.replaceChildren();
}

function show({ kind, title, text, detail, field, actions = [] }: Card): void {
  const [first, ...others] = actions;
  card.dataset.kind = kind;
  card.dataset.place = kind === "exited" ? "corner" : "centre";
  card.replaceChildren(element("h2", { id: "card-title" }, title), element("p", { id: "card-text" }, ...text));
  if (detail) card.append(element("p", { className: "detail", role: "alert" }, detail));
  card.hidden = false;
  if (!first) return;

  const submit = element("button", { type: "submit", className: "primary" }, first.label);
  const form = element("form", {}, ...(field ? [field] : []), submit);
  form.append(...others.map((action) => element("button", { type: "button", onclick: () => action.run() }, action.label)));
  form.onsubmit = (event) => {
    event.preventDefault();
    first.run();
  };
  card.append(form);
  // Focus stops short of the button, so that keys meant for the shell cannot press it.
  card.tabIndex = -1;
  (field ?? card).focus();
}

export function showProgress(title: string, text: string): void {
  show({ kind: "progress", title, text: [text] });
}

export function showNoTerminal(start: () => void): void {
  const text = ["It has no terminal. Starting a shell wakes it."];
  show({ kind: "asleep", title: "This session is asleep", text, actions: [{ label: "Wake and start a shell", run: start }] });
}

export function showSignIn(error: BerthError, signIn: (token: string) => void): void {
  const field = element("input", {
    id: "token",
    type: "password",
    ariaLabel: "Token",
    placeholder: "Paste a token",
    autocomplete: "off",
    required: true,
  });
  const run = () => {
    try {
      signIn(cleanToken(field.value));
    } catch (thrown) {
      showSignIn(BerthError.from(thrown), signIn);
    }
  };
  const titles: Record<string, string> = {
    token_missing: "Sign in to Berth",
    token_expired: "Your token has expired",
    token_revoked: "This link was revoked",
  };
  show({
    kind: "signed-out",
    title: titles[error.code] ?? "That token was not accepted",
    text: ["Run ", element("code", {}, "berth token"), " on the computer where Berth runs, and paste what it prints."],
    detail: error.code in titles ? undefined : error.message,
    field,
    actions: [{ label: "Sign in", run }],
  });
}

export function showExited(process: Process, actions: Action[]): void {
  show({ kind: "exited", title: "The shell exited", text: [describeExit(process)], actions });
}

export function showCrashed(error: BerthError, session: Session | undefined, actions: Action[]): void {
  const crashed = session?.state === "crashed";
  show({
    kind: "crashed",
    title: "The session crashed",
    text: [
      "Restoring brings back the newest files that Berth has. ",
      "Its programs come back only if those files are from its last checkpoint.",
    ],
    detail: crashed ? `${session.reason}: ${session.detail ?? error.message}` : error.message,
    actions,
  });
}

export function showDeleted(error: BerthError, actions: Action[]): void {
  const [title, text] =
    error.code === "session_deleted"
      ? ["This session was deleted", "Its machine and its files are gone."]
      : ["There is no such session", "It was deleted, or this token cannot see it."];
  show({ kind: "deleted", title, text: [text], actions });
}

export function showError(error: BerthError, actions: Action[]): void {
  const request = error.problem?.request_id;
  show({
    kind: "error",
    title: error.code === "connection_failed" ? "Berth cannot be reached" : "Something went wrong",
    text: ["Error ", element("code", {}, error.code), ...(request ? [" in request ", element("code", {}, request)] : [])],
    detail: error.message,
    actions,
  });
}
