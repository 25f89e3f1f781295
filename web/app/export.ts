// The two ways to take a terminal out of the page: a link and a recording.

import type { Client } from "../client/index.js";
import { link } from "./address.js";
import { element } from "./dom.js";
import { showToast } from "./toast.js";

/** Copies a read-only link, or shows it where the browser allows no copying. */
export async function share(client: Client, session: string, terminal: string | undefined): Promise<void> {
  const { token, expires_at } = await client.session(session).mintToken({ scope: "watch" });
  const address = link({ token, session, terminal });
  const until = new Date(expires_at).toLocaleTimeString([], { hour: "numeric", minute: "2-digit" });
  const terms = `Anyone who has it can watch this session's terminals until ${until}.`;
  try {
    await navigator.clipboard.writeText(address);
    showToast("note", `Read-only link copied. ${terms}`);
  } catch {
    const field = element("input", { readOnly: true, value: address, ariaLabel: "Read-only link" });
    showToast("warning", `Copy this read-only link. ${terms}`, field);
    field.focus();
    field.select();
  }
}

export async function downloadRecording(client: Client, session: string, terminal: string): Promise<void> {
  const href = URL.createObjectURL(await client.session(session).processes.recording(terminal));
  element("a", { href, download: `${session}-${terminal}.cast` }).click();
  // Nothing says when the browser has finished reading it.
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
