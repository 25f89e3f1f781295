// What a tenant or an operator has besides sessions and templates.

import { creation } from "./session.js";
import { route, type Transport } from "./transport.js";
import type * as api from "./types.js";

/** Drops the fields that only an answer has, which the server would refuse in a request. */
function without<Request extends object>(request: Request, ...fields: string[]): Request {
  return Object.fromEntries(Object.entries(request).filter(([field]) => !fields.includes(field))) as Request;
}

/** Things that are read and deleted by name. */
export class Collection<Item> {
  constructor(
    protected readonly transport: Transport,
    private readonly kind: string,
  ) {}

  async get(name: string): Promise<Item> {
    return this.transport.json({ path: route(this.kind, name) });
  }

  /** It is not retried, since the name may by then be another's. */
  async delete(name: string): Promise<void> {
    return this.transport.send({ method: "DELETE", path: route(this.kind, name), once: true });
  }
}

/** `SessionHandle.snapshot` makes one, and `Sessions.create` starts from one. */
export class Snapshots extends Collection<api.Snapshot> {
  constructor(transport: Transport) {
    super(transport, "snapshots");
  }

  /** Yields snapshots in order of name. */
  list(filter: { session?: string } = {}): AsyncGenerator<api.Snapshot> {
    return this.transport.pages(
      { path: route("snapshots"), query: filter },
      (page: api.SnapshotList) => page.snapshots,
    );
  }
}

export class Volumes extends Collection<api.Volume> {
  constructor(transport: Transport) {
    super(transport, "volumes");
  }

  /** Makes a volume that is empty, or holds the contents of a tar or a tar.gz. */
  async create(like: api.VolumeRequest, archive?: api.Content): Promise<api.Volume> {
    const request = without(like, "subject", "issuer", "held_by", "created_at", "updated_at");
    if (archive === undefined) return this.transport.json(creation(route("volumes"), request, {}));
    const { name, ...query } = request;
    return this.transport.json({ method: "PUT", path: route("volumes", name), query, body: archive, once: true });
  }

  async list(): Promise<api.Volume[]> {
    return (await this.transport.json<api.VolumeList>({ path: route("volumes") })).volumes;
  }
}

/** These take the scope operator. */
export class Tenants extends Collection<api.Tenant> {
  constructor(transport: Transport) {
    super(transport, "tenants");
  }

  list(): AsyncGenerator<api.Tenant> {
    return this.transport.pages({ path: route("tenants") }, (page: api.TenantList) => page.tenants);
  }

  /** Replaces a tenant's settings, which may be what `get` returned. */
  async set(name: string, settings: api.TenantSettings): Promise<api.Tenant> {
    const json = without(settings, "name", "updated_at", "deleted_at");
    return this.transport.json({ method: "PUT", path: route("tenants", name), json });
  }
}

/** These take the scope operator. */
export class Hosts {
  constructor(private readonly transport: Transport) {}

  async list(): Promise<api.Host[]> {
    return (await this.transport.json<api.HostList>({ path: route("hosts") })).hosts;
  }

  /** Has a vmhost begin to move or store its sessions. It is done when `list` shows it as drained. */
  async drain(name: string): Promise<api.Host> {
    return this.transport.json({ method: "POST", path: route("hosts", name, "drain") });
  }
}
