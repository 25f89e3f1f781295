// What the page shows and opens, as pure functions.

import type { BerthError, Process, SocketState, State } from "../client/index.js";

export type PageStatus =
  | "connecting"
  | "awake"
  | "falling asleep"
  | "asleep"
  | "waking"
  | "reconnecting"
  | "offline"
  | "crashed"
  | "deleted"
  | "signed out";

const statusOfState: Record<State, PageStatus> = {
  starting: "connecting",
  running: "awake",
  pausing: "falling asleep",
  paused: "asleep",
  resuming: "waking",
  crashed: "crashed",
  terminated: "deleted",
};

export function sessionStatus(state: State): PageStatus {
  return statusOfState[state];
}

export function socketStatus(socket: SocketState, session: State | undefined): PageStatus {
  if (socket === "open") return session ? sessionStatus(session) : "connecting";
  return socket === "closed" ? "offline" : socket;
}

/** The status after an error that ended the connection. */
export function failureStatus(error: BerthError): PageStatus {
  if (error.needsToken) return "signed out";
  if (error.code === "session_crashed") return "crashed";
  if (error.code === "session_deleted" || error.code === "session_not_found") return "deleted";
  return "offline";
}

export function hint(status: PageStatus, readOnly: boolean, obstacle?: string): string {
  if (obstacle && status !== "reconnecting" && status !== "offline") {
    return `Cannot wake just now. Berth keeps trying, and what you type is kept: ${obstacle}`;
  }
  switch (status) {
    case "awake":
      return readOnly ? "You are watching. This link cannot type." : "";
    case "asleep":
      return readOnly ? "Asleep. It carries on when its owner returns." : "Asleep. Type anything to wake it.";
    case "waking":
      return readOnly ? "" : "Waking. What you type is kept.";
    case "reconnecting":
    case "offline":
      return readOnly ? "Trying to reconnect." : "Trying to reconnect. What you type is kept.";
    default:
      return "";
  }
}

/**
 * Picks the terminal to open: the wanted one, unless it has ended and another is running.
 * One that does not exist yet is started, which a watcher cannot do.
 */
export function chooseTerminal(processes: Process[], wanted: string, readOnly: boolean): string | undefined {
  const found = processes.find((process) => process.id === wanted);
  if (found ? found.pty && found.status === "running" : !readOnly) return wanted;
  const running = processes.find((process) => process.pty && process.status === "running");
  if (running) return running.id;
  if (found?.pty) return wanted;
  return readOnly ? undefined : unusedTerminalName(processes);
}

export function unusedTerminalName(processes: Process[]): string {
  const taken = new Set(processes.map((process) => process.id));
  let number = 2;
  while (taken.has(`shell-${number}`)) number++;
  return `shell-${number}`;
}

export function describeExit(process: Process): string {
  if (process.status === "exited") return `It ended with exit code ${process.exit_code}.`;
  if (process.status === "signaled") return `It was ended by signal ${process.signal}.`;
  return {
    running: "It is still running.",
    timed_out: "It ran past its time limit.",
    out_of_memory: "It ran out of memory.",
    cpu_limit: "It used up its CPU time.",
    killed: "It was stopped on request.",
    lost: "It was lost when the machine crashed or restarted.",
  }[process.status];
}
