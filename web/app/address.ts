// What the tab remembers: its place in the fragment, and its token in sessionStorage.

export interface Place {
  session?: string;
  terminal?: string;
  /** Absent for the terminal. */
  view?: string;
}

const tokenKey = "berth.token";

/** Stands in for sessionStorage where the browser forbids it. */
let tokenInMemory: string | undefined;

export function saveToken(token: string): void {
  tokenInMemory = token;
  try {
    sessionStorage.setItem(tokenKey, token);
  } catch {
    // The token then lasts until a reload.
  }
}

export function loadToken(): string | undefined {
  try {
    return tokenInMemory ?? sessionStorage.getItem(tokenKey) ?? undefined;
  } catch {
    return undefined;
  }
}

/** Returns the place in the address, after moving any token out of it. */
export function takeAddress(address: string): Place {
  const fragment = new URLSearchParams(new URL(address).hash.slice(1));
  const field = (name: string) => fragment.get(name)?.trim() || undefined;
  const place = { session: field("session"), terminal: field("terminal"), view: field("view") };
  const token = field("token");
  if (token) saveToken(token);
  showPlace(place);
  return place;
}

export function showPlace(place: Place): void {
  const address = link(place);
  if (address !== location.href) history.replaceState(null, "", address);
}

export function link(fields: Place & { token?: string }): string {
  const url = new URL(location.href);
  url.hash = new URLSearchParams(Object.entries(fields).filter(([, value]) => value)).toString();
  return url.href;
}

/** Returns the session that a token is bound to, if any. This is a hint: only the server checks tokens. */
export function boundSession(token: string): string | undefined {
  try {
    const payload = (token.split(".")[1] ?? "").replaceAll("-", "+").replaceAll("_", "/");
    const { session } = JSON.parse(atob(payload)) as { session?: unknown };
    return typeof session === "string" && session !== "" ? session : undefined;
  } catch {
    return undefined;
  }
}
