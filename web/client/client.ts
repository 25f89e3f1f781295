import { type EventOptions, type EventStream, followEvents } from "./audit.js";
import { Hosts, Snapshots, Tenants, Volumes } from "./collections.js";
import { Credentials, type TokenProvider } from "./credentials.js";
import { BerthError } from "./errors.js";
import type { LocalFolders } from "./files.js";
import { SessionHandle } from "./session.js";
import { Sessions } from "./sessions.js";
import type { WebSocketClass } from "./socket.js";
import { Builds } from "./builds.js";
import { type FolderPacker, Templates } from "./templates.js";
import { Transport } from "./transport.js";

export interface ClientOptions {
  /** The gateway, such as "http://127.0.0.1:7681". Outside a browser, the default is BERTH_URL. */
  url?: string;
  /** Give this, `tokenProvider`, or both. Outside a browser, the default is BERTH_TOKEN. */
  token?: string;
  /** Called when there is no token, when one is refused, and shortly before a socket's token lapses. */
  tokenProvider?: TokenProvider;
  fetch?: typeof fetch;
  WebSocket?: WebSocketClass;
  /** Reads the folder of a build. Only Node has one. */
  packFolder?: FolderPacker;
  /** Reads and writes the local side of `uploadFolder` and `downloadFolder`. Only Node has them. */
  folders?: LocalFolders;
}

/** Berth's API. Every failure is a BerthError. */
export class Client {
  readonly sessions: Sessions;
  readonly snapshots: Snapshots;
  readonly volumes: Volumes;
  readonly templates: Templates;
  readonly builds: Builds;
  readonly tenants: Tenants;
  readonly hosts: Hosts;
  readonly #transport: Transport;

  constructor(options: ClientOptions = {}) {
    const env = (globalThis as { process?: { env?: Record<string, string | undefined> } }).process?.env;
    const url = (options.url ?? env?.BERTH_URL ?? "").trim().replace(/\/+$/, "");
    if (!/^https?:\/\/[^/]/.test(url)) {
      throw new BerthError("invalid_request", "give a url, or set BERTH_URL, that starts with http:// or https://");
    }
    const token = options.token ?? (options.tokenProvider ? undefined : env?.BERTH_TOKEN);
    const transport = (this.#transport = new Transport(
      url,
      new Credentials(token, options.tokenProvider),
      options.fetch ?? ((input, init) => fetch(input, init)),
      options.WebSocket ?? globalThis.WebSocket,
      options.folders,
    ));
    this.sessions = new Sessions(transport);
    this.snapshots = new Snapshots(transport);
    this.volumes = new Volumes(transport);
    this.templates = new Templates(transport, options.packFolder);
    this.builds = new Builds(transport);
    this.tenants = new Tenants(transport);
    this.hosts = new Hosts(transport);
  }

  /** Returns a handle on a session that exists. It sends no request, and disposing of it leaves the session alone. */
  session(id: string): SessionHandle {
    return new SessionHandle(this.#transport, id);
  }

  /** Follows the audit events of the caller's sessions. Resolves once every later event will be in the stream. */
  events(options: EventOptions = {}): Promise<EventStream> {
    return followEvents(this.#transport, options);
  }

  /** Resolves if a session can be created. */
  ready(): Promise<void> {
    return this.#transport.send({ path: "/readyz", once: true });
  }
}
