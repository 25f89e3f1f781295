// How the console puts the API's records into words.

import type { AuditEvent, Hold, Reason, Session } from "../client/index.js";

export function sessionName({ id, metadata }: Session): string {
  return metadata?.name?.trim() || id;
}

export function describeBytes(bytes: number): string {
  const units = ["KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(units.length, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  if (power > 0) return `${Number((bytes / 1024 ** power).toFixed(1))} ${units[power - 1]}`;
  return Math.round(bytes) === 1 ? "1 byte" : `${Math.round(bytes)} bytes`;
}

export function describeSeconds(seconds: number): string {
  if (seconds < 59.5) return `${Math.round(seconds)} s`;
  if (seconds < 3570) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${Number((seconds / 3600).toFixed(1))} h` : `${Math.round(seconds / 86_400)} days`;
}

const dayAndTime = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "short" });

export function describeTime(time: string): string {
  const date = new Date(time);
  return Number.isNaN(date.getTime()) ? time : dayAndTime.format(date); // a guest may make a file's time up
}

function describeHold({ kind, process }: Hold): string {
  const words = {
    activity: "recent use",
    request: "a request",
    command: "a command",
    cell: "a cell",
    job: `a job in ${process}`,
    connection: "an open connection",
    cpu: "a busy CPU",
    no_idle_timeout: "",
  };
  return words[kind] ?? kind;
}

/** Says what keeps a session awake, or else what state it is in. */
export function describeState({ state, reason, awake_for: holds = [], stored_bytes }: Session): string {
  if (state === "pausing" && reason === "restarted") return "Restarting";
  switch (state) {
    case "running":
      if (reason === "host_disk_full") return "Waiting for disk space";
      if (reason === "store_failed") return "Not being stored";
      if (holds.some(({ kind }) => kind === "no_idle_timeout")) return "Set never to sleep";
      return holds[0] ? `Awake for ${describeHold(holds[0])}` : "Awake and idle";
    case "paused":
      return stored_bytes ? `Asleep, ${describeBytes(stored_bytes)} stored` : "Asleep";
    default:
      return { starting: "Starting", pausing: "Falling asleep", resuming: "Waking", crashed: "Crashed", terminated: "Deleted" }[state];
  }
}

/** Says when the session will sleep, if all that keeps it awake has an end. */
export function describeBedtime({ state, awake_for: holds = [] }: Session, now: number): string {
  if (state !== "running" || holds.length === 0 || holds.some(({ until }) => !until)) return "";
  const last = Math.max(...holds.map(({ until = "" }) => Date.parse(until)));
  return `sleeps in ${describeSeconds(Math.max(0, last - now) / 1000)}`;
}

/** Whether the session runs, but stands still or cannot be stored. */
export function inTrouble({ state, reason }: Session): boolean {
  return state === "running" && (reason === "store_failed" || reason === "host_disk_full");
}

const reasonSentences: Partial<Record<Reason, string>> = {
  store_failed: "Running, but not being stored",
  host_disk_full: "Standing still until there is room on its host's disk",
  restored: "Restored after a crash",
  restarted: "Restarted from its files",
  incompatible: "Started afresh from its files, since no host could load its memory",
};

/** Says what troubles a running session, or how it came back if that was no plain wake. */
export function describeReason({ state, reason, detail }: Session): string {
  const sentence = reasonSentences[reason];
  if (state !== "running" || !sentence) return "";
  return detail ? `${sentence}: ${detail}` : `${sentence}.`;
}

/** Says how old the stored state is, while the session has files that are newer. */
export function describeUnstored({ unstored_since, stored_at }: Session, now: number): string {
  if (!unstored_since) return "";
  if (!stored_at) return "not stored yet";
  return `last stored ${describeSeconds(Math.max(0, now - Date.parse(stored_at)) / 1000)} ago`;
}

/** Reads a list as people type or paste it. */
export function splitList(text: string): string[] {
  return [...new Set(text.split(/[\s,]+/).filter(Boolean))];
}

/** Returns the entry of an allow-list that lets a refusal's target through, unless it is a package or no plain name. */
export function allowEntry(target: string): string | undefined {
  if (/^(pypi|npm|apt|go|crates):/.test(target)) return undefined;
  return /^([\w-]+(\.[\w-]+)*|\[[\da-f:.]+\])(:\d+)?$/i.test(target) ? target : undefined;
}

/** Returns what happened, and what it happened to. */
export function describeEvent(event: AuditEvent): [what: string, subject: string | undefined] {
  const { name, address, port, state, result } = event;
  const outcome = (done: string, noun: string) => (result === "refused" || result === "failed" ? `${noun} ${result}` : done);
  switch (event.kind) {
    case "session.created":
      return ["Created from", name ?? event.template];
    case "session.state": {
      if (event.reason === "restarted") return [state === "running" ? "Restarted" : "Stopped to restart", undefined];
      const sentence = state === "running" && event.reason && reasonSentences[event.reason];
      if (sentence) return [sentence, undefined];
      const words: Record<string, string> = { running: "Woke", paused: "Fell asleep", crashed: "Crashed", terminated: "Deleted" };
      return [words[state ?? ""] ?? `Began ${state}`, event.reason];
    }
    case "session.updated":
      return ["Settings changed", undefined];
    case "session.checkpoint":
      return ["Checkpoint stored", undefined];
    case "session.forked":
      return ["Forked as", name];
    case "session.snapshot":
      return ["Snapshot taken", name];
    case "session.cleared":
      return ["Data removed", undefined];
    case "attachment.opened":
    case "attachment.closed":
      return [event.kind === "attachment.opened" ? "Connected" : "Disconnected", port ? `port ${port}` : event.process];
    case "process.started":
      return ["Started", event.command || event.process];
    case "process.ended":
      return [event.status === "exited" ? `Exited with code ${event.exit_code}` : `Ended (${event.status ?? event.code})`, event.process];
    case "cell.started":
      return ["Ran a cell", event.command];
    case "cell.ended":
      return [`Cell ended (${event.detail ?? event.code})`, event.process];
    case "network.lookup":
      return [outcome("Looked up", "Lookup"), name];
    case "network.connection":
      return [outcome("Reached", "Connection"), [name ?? address, port].filter(Boolean).join(":")];
    case "package":
      return [outcome("Fetched package", "Package"), [event.registry, name, event.version].filter(Boolean).join(" ")];
    case "file":
      return [outcome(`File ${event.op}`, `File ${event.op}`), event.path];
    case "workspace.changed":
      return ["Files changed", event.paths?.join(", ")];
    case "request.refused":
      return ["Request refused", event.code];
    case "audit.dropped":
      return [`${event.count ?? "Some"} events were not kept`, undefined];
    default:
      return [event.kind, name];
  }
}
