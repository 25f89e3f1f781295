import { BerthError } from "./errors.js";

/** Returns a fresh token, for example from the application's own back end. */
export type TokenProvider = () => string | Promise<string>;

const maxTokenLength = 32 << 10;

/** Returns a token without the spaces, line breaks and "Bearer" that pasting adds. */
export function cleanToken(text: string): string {
  const token = text.replace(/^\s*Bearer\s/i, "").replace(/\s/g, "");
  if (token === "") throw new BerthError("token_missing", "no token was given");
  if (token.length > maxTokenLength || !/^[\w.-]+$/.test(token)) {
    throw new BerthError("token_invalid", "a token is at most 32 KiB of letters, digits, '.', '_' and '-'");
  }
  return token;
}

/** The token that a client's requests and sockets share. */
export class Credentials {
  #token: string | undefined;
  #renewal: Promise<string> | undefined;
  readonly #provider: TokenProvider | undefined;

  constructor(token?: string, provider?: TokenProvider) {
    this.#token = token === undefined && provider ? undefined : cleanToken(token ?? "");
    this.#provider = provider;
  }

  get renewable(): boolean {
    return this.#provider !== undefined;
  }

  async current(): Promise<string> {
    return this.#token ?? this.renew();
  }

  /** Asks the provider for a token. Callers that overlap share one answer. */
  renew(): Promise<string> {
    this.#renewal ??= this.#ask().finally(() => (this.#renewal = undefined));
    return this.#renewal;
  }

  async #ask(): Promise<string> {
    try {
      this.#token = cleanToken((await this.#provider?.()) ?? "");
      return this.#token;
    } catch (thrown) {
      throw BerthError.from(thrown, "connection_failed");
    }
  }
}
