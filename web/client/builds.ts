import { route, type Transport } from "./transport.js";
import type { Build, BuildList, BuildLog, BuildRequest, Content, Isolation, NewBuild } from "./types.js";

/** Builds of templates that go on without their caller. These take the scope admin. */
export class Builds {
  readonly #transport: Transport;

  constructor(transport: Transport) {
    this.#transport = transport;
  }

  /** Sends a tar, packed or not. In a build that names it, it is the folder of that name in the context. */
  async upload(name: string, tar: Content): Promise<void> {
    return this.#transport.send({ method: "PUT", path: route("uploads", name), body: tar, once: true });
  }

  /** Makes a build, which waits to be started. */
  async create(request: NewBuild): Promise<Build> {
    return this.#transport.json({ method: "POST", path: route("builds"), json: request, once: true });
  }

  /** Returns once a host has taken the build. */
  async start(id: string, recipe: BuildRequest, { isolation }: { isolation?: Isolation } = {}): Promise<Build> {
    const path = route("builds", id, "start");
    return this.#transport.json({ method: "POST", path, query: { isolation }, json: recipe, once: true });
  }

  /** Returns a build, and a part of its log that follows offset entries. */
  async get(id: string, { offset }: { offset?: number } = {}): Promise<BuildLog> {
    return this.#transport.json({ path: route("builds", id), query: { offset } });
  }

  /** Returns the tenant's, newest first. */
  async list(): Promise<Build[]> {
    return (await this.#transport.json<BuildList>({ path: route("builds") })).builds;
  }

  /** Stops a build if it runs, and forgets it. */
  async delete(id: string): Promise<void> {
    return this.#transport.send({ method: "DELETE", path: route("builds", id), once: true });
  }
}
