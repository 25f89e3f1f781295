import type { Code, Problem, SkippedFile, SkippedFiles } from "./types.js";

/** One of the server's stable codes, or one of the two that arise in the client. */
export type ErrorCode = Code | "connection_failed" | "closed";

const systemCodes = new Map<unknown, Code>([
  ["ENOENT", "file_not_found"],
  ["ENOTDIR", "not_a_folder"],
  ["EISDIR", "not_a_file"],
  ["EEXIST", "file_exists"],
  ["EACCES", "permission_denied"],
  ["EPERM", "permission_denied"],
  ["ENOSPC", "disk_full"],
]);

/** Every failure of this client. Branch on `code`; show `message`. */
export class BerthError extends Error {
  override readonly name = "BerthError";

  constructor(
    readonly code: ErrorCode,
    detail: string,
    /** The server's document, if it sent one. */
    readonly problem?: Problem,
    options?: ErrorOptions,
  ) {
    super(detail, options);
  }

  static fromProblem(problem: Problem): BerthError {
    return new BerthError(problem.code, problem.detail, problem);
  }

  /** Returns `thrown` if it is a BerthError, and otherwise wraps it under `code`. */
  static from(thrown: unknown, code: ErrorCode = "internal"): BerthError {
    if (thrown instanceof BerthError) return thrown;
    return new BerthError(code, thrown instanceof Error ? thrown.message : String(thrown), undefined, {
      cause: thrown,
    });
  }

  /** Returns the error for a failure of this computer's files, or of what an upload reads. */
  static local(thrown: unknown): BerthError {
    return BerthError.from(thrown, systemCodes.get((thrown as { code?: unknown } | undefined)?.code) ?? "internal");
  }

  /** Whether the same request may work a little later. */
  get transient(): boolean {
    return this.code === "connection_failed" || [408, 429, 502, 503, 504].includes(this.problem?.status ?? 0);
  }

  /** Whether only another token can help. */
  get needsToken(): boolean {
    return this.code.startsWith("token_");
  }
}

/** Some files below a folder could not be read, and all the rest has arrived. The code is that of the first. */
export class IncompleteError extends BerthError {
  /** Up to 100 of them. */
  readonly skipped: SkippedFile[];
  readonly skippedCount: number;

  constructor({ skipped = [], skipped_count = 0 }: SkippedFiles) {
    const count = Math.max(skipped_count, skipped.length);
    const named = skipped.slice(0, 10).map(({ path, code }) => `${JSON.stringify(path.slice(0, 200))} (${code})`);
    if (count > named.length) named.push(`${count - named.length} more`);
    super(skipped[0]?.code ?? "internal", `everything arrived but ${named.join(", ")}`);
    this.skipped = skipped.slice(0, 100);
    this.skippedCount = count;
  }
}
