import type { Problem } from "./types.js";

/** Every failure of this client. Branch on `code`; show `message`. */
export class BerthError extends Error {
  override readonly name = "BerthError";

  constructor(
    /** One of the server's stable codes, or "connection_failed" or "closed", which arise in the client. */
    readonly code: string,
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
  static from(thrown: unknown, code = "internal"): BerthError {
    if (thrown instanceof BerthError) return thrown;
    return new BerthError(code, thrown instanceof Error ? thrown.message : String(thrown), undefined, { cause: thrown });
  }

  /** Whether only another token can help. */
  get needsToken(): boolean {
    return this.code.startsWith("token_");
  }
}
