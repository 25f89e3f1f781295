import { BerthError, type ErrorCode } from "./errors.js";

/** The close code after which only another token helps. */
export const closeUnauthorized = 4401;

const endings: Record<number, [code: ErrorCode, detail: string]> = {
  1000: ["closed", "the server closed the socket"],
  1009: ["too_large", "a frame was larger than the server accepts"],
  4400: ["invalid_request", "the server refused a frame"],
  4401: ["token_invalid", "the token is missing, invalid or expired"],
  4402: ["token_revoked", "the token was revoked"],
  4403: ["forbidden", "the token does not allow this"],
  4404: ["session_not_found", "there is no such session"],
  4409: ["generation_changed", "the session was restarted, restored or rolled back"],
  4410: ["session_deleted", "the session was deleted"],
  4500: ["session_crashed", "the session crashed"],
};

/** Whether connecting again with the same token can help. */
export function shouldRetry(code: number): boolean {
  return code < 4000
    ? code !== 1000 && code !== 1009
    : code === 4408 || code === 4429 || code === 4502 || code === 4503;
}

/** Explains a close. `announced` is the last error frame, which counts only if the reason names it. */
export function closeError(code: number, reason: string, announced?: BerthError): BerthError {
  if (announced?.code === reason) return announced;
  const [usual, detail] = endings[code] ?? ["connection_failed", `the socket closed with code ${code}`];
  return new BerthError(code >= 4000 && reason ? (reason as ErrorCode) : usual, detail);
}
