// The pieces that views and dialogs are made of.

import { BerthError } from "../client/index.js";
import { element, redraw } from "./dom.js";
import { icon, type IconName } from "./icons.js";
import { showToast } from "./toast.js";

type Child = Node | string;

/** Runs an action, and shows its failure as a toast. */
export async function attempt(action: () => unknown): Promise<void> {
  try {
    await action();
  } catch (thrown) {
    if (!(thrown instanceof DOMException && thrown.name === "AbortError")) showToast("error", BerthError.from(thrown).message);
  }
}

/** Makes a click attempt the action, unless the last click's is still at work. */
export function onPress<Target extends HTMLElement>(target: Target, action: () => unknown): Target {
  target.onclick = () => {
    if (target.hasAttribute("aria-disabled")) return;
    target.setAttribute("aria-disabled", "true");
    void attempt(action).finally(() => target.removeAttribute("aria-disabled"));
  };
  return target;
}

export function button(label: string, action: () => unknown, look: { icon?: IconName; className?: string } = {}): HTMLButtonElement {
  const made = element("button", { type: "button", className: look.className ?? "" }, label);
  if (look.icon) made.prepend(icon(look.icon));
  return onPress(made, action);
}

export function iconButton(name: IconName, label: string, action: () => unknown): HTMLButtonElement {
  return onPress(element("button", { type: "button", className: "quiet square", ariaLabel: label, title: label }, icon(name)), action);
}

export function box(className: string, ...children: Child[]): HTMLElement {
  return element("div", { className }, ...children);
}

export function text(className: string, ...children: Child[]): HTMLElement {
  return element("span", { className }, ...children);
}

/** The title of a section, a line about it, and its controls. */
export function heading(title: string, about: string, ...controls: Child[]): HTMLElement {
  return box("heading", box("grow", element("h2", {}, title), element("p", {}, about)), ...controls);
}

/** Stands where there is nothing to list, and says why. */
export function blank(picture: IconName, title: string, about: string, ...controls: Child[]): HTMLElement {
  return box("blank", icon(picture), element("h3", {}, title), element("p", {}, about), ...controls);
}

export function loading(what: string): HTMLElement {
  return element("p", { className: "loading", role: "status" }, what);
}

export function failure(title: string, thrown: unknown, ...controls: Child[]): HTMLElement {
  return Object.assign(blank("alert", title, BerthError.from(thrown).message, ...controls), { role: "alert" });
}

/** A field with a button, which is emptied once the action has worked. */
export function inlineForm(field: HTMLInputElement, label: string, action: (value: string) => Promise<unknown>): HTMLElement {
  const form = element("form", { className: "inline" }, field, element("button", { type: "submit" }, label));
  form.onsubmit = (event) => {
    event.preventDefault();
    void attempt(async () => {
      await action(field.value.trim());
      field.value = "";
    });
  };
  return form;
}

/** A row of tabs that the arrow keys move among. */
export class TabList {
  constructor(
    private readonly list: HTMLElement,
    private readonly onChoose: (id: string) => void,
  ) {
    list.onkeydown = (event) => {
      const tabs = [...list.querySelectorAll("button")];
      const at = tabs.findIndex((tab) => tab === event.target);
      const to = { ArrowLeft: at - 1, ArrowRight: (at + 1) % tabs.length, Home: 0, End: -1 }[event.key];
      if (to === undefined) return;
      event.preventDefault();
      tabs.at(to)?.focus();
    };
  }

  focus(): void {
    this.#selected?.focus();
  }

  render(tabs: { id: string; label: Child[] }[], current: string | undefined): void {
    const before = this.#selected;
    redraw(
      this.list,
      tabs.map(({ id, label }) => {
        const selected = id === current;
        const tab = element("button", { type: "button", role: "tab", ariaSelected: String(selected), tabIndex: selected ? 0 : -1 }, ...label);
        tab.dataset.key = id;
        tab.onclick = () => this.onChoose(id);
        return tab;
      }),
    );
    if (this.#selected !== before) this.#selected?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  get #selected(): HTMLElement | null {
    return this.list.querySelector('[aria-selected="true"]');
  }
}
