// What can be done to a session as a whole. Those that make a session resolve with its id.

import { type Client, randomName, type Session, type SessionHandle } from "../client/index.js";
import { ask, field } from "./dialog.js";
import { element } from "./dom.js";
import { showToast } from "./toast.js";
import { sessionName, splitList } from "./words.js";

const idleTimeouts = { "The usual time": "", "5 minutes": "5m", "30 minutes": "30m", "2 hours": "2h", Never: "0" };

const nameInput = (value = "", placeholder = "Optional") => element("input", { value, placeholder, maxLength: 100, autocomplete: "off" });

/** With `snapshot`, the session starts from that in place of a template. */
export async function createSession(client: Client, snapshot?: string): Promise<string | undefined> {
  const name = nameInput();
  const source = element("select", { disabled: snapshot !== undefined }, new Option(snapshot ?? "The usual template", ""));
  const allow = element("textarea", { rows: 3, placeholder: "github.com\n*.githubusercontent.com", spellcheck: false });
  const idle = element("select", {}, ...Object.entries(idleTimeouts).map(([label, value]) => new Option(label, value)));
  if (!snapshot) {
    client.templates.list().then(
      (all) => source.append(...all.map(({ name, version }) => new Option(version ? `${name} (version ${version})` : name, name))),
      () => source.append(Object.assign(new Option("The others could not be listed"), { disabled: true })),
    );
  }
  const attempt = randomName("page-");
  let last = { request: "", number: 0 };
  let id: string | undefined;
  await ask({
    title: "New session",
    about: "A Linux machine of your own. It sleeps when idle, and wakes as you left it.",
    fields: [
      field("Name", name),
      field(snapshot ? "Snapshot" : "Template", source),
      field("Allowed hosts", allow, "One on each line. Apart from package registries, the session can reach nothing else."),
      field("Sleep when idle for", idle),
    ],
    confirm: "Create",
    async run() {
      const hosts = splitList(allow.value);
      const request = {
        snapshot,
        template: source.value || undefined,
        idle_timeout: idle.value || undefined,
        metadata: name.value.trim() ? { name: name.value.trim() } : undefined,
        network: hosts.length > 0 ? { allow: hosts } : undefined,
      };
      // Sending the same form again makes one session, even if the first answer was lost.
      if (JSON.stringify(request) !== last.request) last = { request: JSON.stringify(request), number: last.number + 1 };
      ({ id } = await client.sessions.create(request, { idempotencyKey: `${attempt}-${last.number}` }));
    },
  });
  return id;
}

export async function forkSession(handle: SessionHandle, session: Session): Promise<string | undefined> {
  const name = nameInput(`${sessionName(session)} (fork)`);
  const idempotencyKey = randomName("page-");
  let id: string | undefined;
  await ask({
    title: "Fork this session",
    about: "The fork goes on from this instant, with the same files and running programs, but not the secrets.",
    fields: [field("Name", name)],
    confirm: "Fork",
    run: async () => ({ id } = await handle.fork({ metadata: { name: name.value.trim() } }, { idempotencyKey })),
  });
  return id;
}

export function takeSnapshot(handle: SessionHandle): Promise<boolean> {
  const name = nameInput();
  return ask({
    title: "Take a snapshot",
    about: "It keeps the memory and the disk as they are now. Go back to it later, or start new sessions from it.",
    fields: [field("Name", name, "Letters, digits, dots, hyphens and underscores.")],
    confirm: "Take snapshot",
    run: async () => showToast("note", `Snapshot ${(await handle.snapshot(name.value.trim() || undefined)).name} is stored.`),
  });
}

export function renameSession(handle: SessionHandle, session: Session): Promise<boolean> {
  const name = nameInput(session.metadata?.name, session.id);
  return ask({
    title: "Rename this session",
    about: "Its id and its links stay the same.",
    fields: [field("Name", name)],
    confirm: "Rename",
    run: () => handle.update({ metadata: { name: name.value.trim() || null } }),
  });
}

export function revokeLinks(handle: SessionHandle): Promise<boolean> {
  return ask({
    title: "Revoke all links?",
    about: "Every read-only link, preview link and token made for this session stops working at once.",
    confirm: "Revoke",
    dangerous: true,
    run: () => handle.revokeTokens().then(() => showToast("note", "All links are revoked.")),
  });
}

export function deleteSession(handle: SessionHandle, session: Session): Promise<boolean> {
  return ask({
    title: `Delete ${sessionName(session)}?`,
    about: "Its machine and its files are gone for good. Its snapshots, forks and audit trail stay.",
    confirm: "Delete",
    dangerous: true,
    run: () => handle.delete(),
  });
}
