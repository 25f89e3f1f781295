// The bodies of the HTTP API, as protocol/*.go defines them. Times are RFC 3339 strings.

/** A string such as "90s", or a number of seconds. The server writes strings. */
export type Duration = string | number;

export type State = "starting" | "running" | "pausing" | "paused" | "resuming" | "crashed" | "terminated";

/** Something that keeps a session awake. */
export interface Hold {
  kind: string;
  process?: string;
  until?: string;
}

export interface Limits {
  vcpus?: number;
  memory_mib?: number;
  disk_mib?: number;
  processes?: number;
  output_bytes?: number;
}

/** What a user returns to: a machine, awake or asleep. */
export interface Session {
  id: string;
  state: State;
  reason: string;
  /** Explains `reason` to a person. */
  detail?: string;
  host: string;
  driver: string;
  accelerator: string;
  /** Changes when the machine goes back in time, as after a crash. */
  generation: number;
  tenant: string;
  subject: string;
  template: string;
  limits: Limits;
  idle_timeout: string;
  job_timeout: string;
  metadata?: Record<string, string>;
  created_at: string;
  stored_at?: string;
  stored_bytes?: number;
  awake_for?: Hold[];
}

export interface CreateRequest {
  template?: string;
  idle_timeout?: Duration;
  job_timeout?: Duration;
  env?: Record<string, string>;
  metadata?: Record<string, string>;
  limits?: Limits;
}

/** Absent fields stay as they are; a metadata key set to null is removed. */
export interface UpdateRequest {
  idle_timeout?: Duration;
  job_timeout?: Duration;
  metadata?: Record<string, string | null>;
}

/** One page, newest first. A page before the last may be short or empty. */
export interface SessionList {
  sessions: Session[];
  next_cursor?: string;
}

export type Status = "running" | "exited" | "signaled" | "timed_out" | "out_of_memory" | "cpu_limit" | "killed" | "lost";

export type Stream = "stdout" | "stderr";

export interface Size {
  cols: number;
  rows: number;
}

/** Starts a terminal if `pty` is set, else a command. Starting an `id` that exists returns that process. */
export interface ProcessRequest {
  id?: string;
  command?: string;
  argv?: string[];
  cwd?: string;
  env?: Record<string, string>;
  user?: string;
  timeout?: Duration;
  stdin?: boolean;
  background?: boolean;
  pty?: Size;
  generation?: number;
}

export interface Process {
  id: string;
  generation: number;
  status: Status;
  exit_code: number | null;
  signal?: string;
  command?: string;
  argv?: string[];
  background?: boolean;
  pty?: Size;
  started_at: string;
  ended_at?: string;
  stdout_bytes: number;
  stderr_bytes: number;
  partial?: boolean;
  cpu_seconds?: number;
  peak_memory_bytes?: number;
}

export interface TokenRequest {
  scope?: "attach" | "watch";
  ttl?: Duration;
}

/** A minted token, good for one session. */
export interface Token {
  token: string;
  scope: "attach" | "watch";
  session: string;
  expires_at: string;
}

/** An RFC 9457 problem document. */
export interface Problem {
  type: string;
  title: string;
  status: number;
  detail: string;
  code: string;
  fault: "caller" | "platform";
  session_id?: string;
  request_id?: string;
  /** In seconds, and only where waiting helps. */
  retry_after?: number;
}
