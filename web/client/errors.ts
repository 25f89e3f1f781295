import type { Code, Problem } from "./types.js";

/** One of the server's stable codes, or one of the two that arise in the client. */
export type ErrorCode = Code | "connection_failed" | "closed";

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

  /** Whether the same request may work a little later. */
  get transient(): boolean {
    return this.code === "connection_failed" || [408, 429, 502, 503, 504].includes(this.problem?.status ?? 0);
  }

  /** Whether only another token can help. */
  get needsToken(): boolean {
    return this.code.startsWith("token_");
  }
}
