import { BerthError } from "./errors.js";
import type { Transport } from "./transport.js";
import type * as api from "./types.js";

/** A link to a server in the guest. Whoever has it can use that port. */
export interface PreviewHandle extends api.Preview {
  /**
   * Sends one request to the server, for a path such as "/health?full=1", and resolves to its answer of any status.
   * The link's host name need not resolve, and no API token is sent. Outside a browser it follows no redirect unless
   * `init` says so, since the guest chooses where those lead. The Location of one within the preview is a path.
   */
  fetch(path?: string, init?: RequestInit): Promise<Response>;
}

/** The method is not enumerable, so that the link can be copied and cloned as the data that it is. */
export function previewHandle(transport: Transport, preview: api.Preview): PreviewHandle {
  const value = (path = "/", init: RequestInit = {}) => fetchPreview(transport, preview, path, init);
  return Object.defineProperty(preview, "fetch", { value }) as PreviewHandle;
}

async function fetchPreview(transport: Transport, preview: api.Preview, path: string, init: RequestInit) {
  if (!path.startsWith("/")) throw new BerthError("invalid_request", `a preview's path starts with "/"`);
  const link = new URL(preview.url);
  // A browser resolves the link's name, and must not get the guest's answers from the gateway's origin.
  const inBrowser = "document" in globalThis || "importScripts" in globalThis;
  const address = new URL((inBrowser ? link.origin : transport.url) + path);
  address.search = address.search ? `${address.search}&${link.search.slice(1)}` : link.search;
  const headers = new Headers(init.headers);
  if (!inBrowser) headers.set("Berth-Preview-Host", link.hostname);
  try {
    return await transport.fetch(address.href, { redirect: inBrowser ? "follow" : "manual", ...init, headers });
  } catch (thrown) {
    throw transport.explain(thrown, init.signal ?? undefined);
  }
}
