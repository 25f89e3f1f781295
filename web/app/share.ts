import type { SessionHandle } from "../client/index.js";
import { link } from "./address.js";
import { element } from "./dom.js";
import { showToast } from "./toast.js";

/** Copies a link, or shows it where the browser allows no copying. */
export async function copyLink(kind: string, address: string, terms: string): Promise<void> {
  try {
    await navigator.clipboard.writeText(address);
    showToast("note", `${kind} copied. ${terms}`);
  } catch {
    const field = element("input", { readOnly: true, value: address, ariaLabel: kind });
    showToast("warning", `Copy this link. ${terms}`, field);
    field.focus();
    field.select();
  }
}

export function clockTime(time: string): string {
  return new Date(time).toLocaleTimeString([], { hour: "numeric", minute: "2-digit" });
}

export async function share(handle: SessionHandle, terminal: string | undefined): Promise<void> {
  const { token, expires_at } = await handle.mintToken({ scope: "watch" });
  const terms = `Anyone who has it can watch this session's terminals until ${clockTime(expires_at)}.`;
  await copyLink("Read-only link", link({ token, session: handle.id, terminal }), terms);
}
