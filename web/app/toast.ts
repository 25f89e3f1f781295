// One message at a time, over a corner of the view.

import { byId, element } from "./dom.js";

const region = byId("toast");
const briefly = 6000;
let timer: ReturnType<typeof setTimeout> | undefined;

export function hideToast(): void {
  clearTimeout(timer);
  region.replaceChildren();
}

/** A note goes by itself. Any other stays until it is dismissed or replaced. */
export function showToast(kind: "note" | "progress" | "warning" | "error", text: string, ...extra: Node[]): void {
  hideToast();
  const dismiss = element("button", { type: "button", ariaLabel: "Dismiss", onclick: hideToast }, "×");
  region.append(element("div", { className: kind }, element("p", {}, text), dismiss, ...extra));
  if (kind === "note") timer = setTimeout(hideToast, briefly);
}
