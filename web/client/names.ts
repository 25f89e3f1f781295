import { BerthError } from "./errors.js";

/** Returns `name` if it can be an id or a name, and so is safe in a path. */
export function checkName(what: string, name: string): string {
  if (/^[A-Za-z0-9][\w.-]{0,63}$/.test(name)) return name;
  throw new BerthError(
    "invalid_request",
    `${what} ${JSON.stringify(name.slice(0, 80))} must be 1 to 64 letters, digits, '_', '-' or '.', ` +
      "and start with a letter or digit",
  );
}

/** Returns a name that nobody else will pick. It is no secret, so it needs no Web Crypto, which Node 18 lacks. */
export function randomName(prefix: string): string {
  return prefix + Array.from({ length: 20 }, () => Math.floor(Math.random() * 36).toString(36)).join("");
}
