import { BerthError } from "./errors.js";
import { Lines, parseLine } from "./lines.js";
import { type Call, route, type Transport } from "./transport.js";
import type {
  Abortable, BuildEvent, BuildRequest, Isolation, RebuildRequest, Template, TemplateList,
} from "./types.js";

interface Selection {
  /** Mean the templates that every tenant may use. */
  shared?: boolean;
  version?: number;
}

/** Aborting stops the build. */
export interface BuildOptions extends Abortable, Pick<Selection, "shared"> {
  /** That of the machines that build it. Its sessions may have either. */
  isolation?: Isolation;
  /** Gets each step and its output. */
  onProgress?: (event: BuildEvent) => void;
}

export class Templates {
  readonly #transport: Transport;

  constructor(transport: Transport) {
    this.#transport = transport;
  }

  /** Returns the latest version of each template, without its contents. */
  async list({ shared }: Pick<Selection, "shared"> = {}): Promise<Template[]> {
    return (await this.#transport.json<TemplateList>({ path: route("templates"), query: { shared } })).templates;
  }

  /** Returns a version, by default the latest, with its contents. */
  async get(name: string, selection: Selection = {}): Promise<Template> {
    return this.#transport.json({ path: route("templates", name), query: { ...selection } });
  }

  /** Deletes a version, by default all. Its sessions go on working. */
  async delete(name: string, selection: Selection = {}): Promise<void> {
    return this.#transport.send({
      method: "DELETE",
      path: route("templates", name),
      query: { ...selection },
      once: true,
    });
  }

  /**
   * Builds the next version of a name.
   * `image` is a tar of an OCI layout or from `docker save`; `kernel` is a bzImage or a vmlinux.
   */
  async build(
    name: string,
    recipe: BuildRequest,
    options: BuildOptions & { image?: Blob; kernel?: Blob } = {},
  ): Promise<Template> {
    const call = { method: "PUT", path: route("templates", name) } as const;
    if (!options.image && !options.kernel) return this.#build({ ...call, json: recipe }, options);
    const body = new FormData();
    body.set("recipe", JSON.stringify(recipe));
    if (options.kernel) body.set("kernel", options.kernel);
    if (options.image) body.set("image", options.image);
    return this.#build({ ...call, body }, options);
  }

  /** Builds the next version from the recipe of the latest, with security updates. */
  async rebuild(name: string, request: RebuildRequest = {}, options: BuildOptions = {}): Promise<Template> {
    return this.#build({ method: "POST", path: route("templates", name, "rebuild"), json: request }, options);
  }

  async #build(call: Call, { shared, isolation, signal, onProgress }: BuildOptions): Promise<Template> {
    const response = await this.#transport.exchange(
      { ...call, query: { shared, isolation }, signal, once: true },
      (response) => response,
    );
    const lines = new Lines();
    for await (const chunk of untilCut(this.#transport.chunks(response, signal), signal)) {
      for (const line of lines.add(chunk)) {
        const event = parseLine<BuildEvent>(line);
        if (event.problem) throw BerthError.fromProblem(event.problem);
        if (event.template) return event.template;
        if (event.step || event.output) onProgress?.(event);
      }
    }
    throw new BerthError("interrupted", "the build's answer broke off, so it may or may not have made a version");
  }
}

/** Ends quietly where the connection breaks, since that error would say that trying again is safe. */
async function* untilCut(chunks: AsyncGenerator<Uint8Array>, signal?: AbortSignal): AsyncGenerator<Uint8Array> {
  try {
    yield* chunks;
  } catch {
    signal?.throwIfAborted();
  }
}
