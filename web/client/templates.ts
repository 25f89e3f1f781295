import { BerthError } from "./errors.js";
import { Lines, parseLine } from "./lines.js";
import { type Call, route, type Transport } from "./transport.js";
import type {
  Abortable, BuildEvent, BuildRequest, Isolation, RebuildRequest, TagChange, Template, TemplateList,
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

/** What a build may upload. */
export interface BuildUploads {
  /**
   * In Node, the folder of the files to copy. What its .dockerignore file lists is not sent.
   * A recipe with no source builds its Dockerfile.
   */
  folder?: string;
  /** The same as a tar. */
  context?: Blob;
  /** A tar of an OCI layout or from `docker save`. */
  image?: Blob;
  /** A bzImage or a vmlinux. */
  kernel?: Blob;
}

/** A context, and the patterns that it was packed by. */
export interface PackedFolder {
  tar: Blob;
  ignore: string;
}

export type FolderPacker = (folder: string, recipe: BuildRequest) => Promise<PackedFolder>;

/** The selection may be a whole Template. */
function select(name: string, { shared, version }: Selection): Call {
  const [, base = name, named] = (version === undefined && /^(.+):([1-9]\d{0,8})$/.exec(name)) || [];
  return { path: route("templates", base), query: { version: named ?? version, shared } };
}

export class Templates {
  readonly #transport: Transport;
  readonly #packFolder?: FolderPacker;

  constructor(transport: Transport, packFolder?: FolderPacker) {
    this.#transport = transport;
    this.#packFolder = packFolder;
  }

  /** Returns the latest version of each template, without its contents. */
  async list({ shared }: Pick<Selection, "shared"> = {}): Promise<Template[]> {
    return (await this.#transport.json<TemplateList>({ path: route("templates"), query: { shared } })).templates;
  }

  /** Returns a version, by default the latest, with its contents. The name may have the version, as in "data:3". */
  async get(name: string, selection: Selection = {}): Promise<Template> {
    return this.#transport.json(select(name, selection));
  }

  /** Deletes a version, by default all. Its sessions go on working. */
  async delete(name: string, selection: Selection = {}): Promise<void> {
    return this.#transport.send({ ...select(name, selection), method: "DELETE", once: true });
  }

  /** Removes some tags, and points others at a version, by default the latest. */
  async changeTags(name: string, change: TagChange, selection: Selection = {}): Promise<Template> {
    const { path, query } = select(name, selection);
    return this.#transport.json({ method: "PATCH", path: `${path}/tags`, query, json: change });
  }

  /** Builds the next version of a name. */
  async build(name: string, recipe: BuildRequest, options: BuildOptions & BuildUploads = {}): Promise<Template> {
    const call = { method: "PUT", path: route("templates", name) } as const;
    const uploads = { kernel: options.kernel, context: options.context, image: options.image };
    if (options.folder !== undefined) {
      if (!this.#packFolder || options.context) {
        throw new BerthError("invalid_request", "a folder can be given only in Node, and in place of a context");
      }
      const { tar, ignore } = await this.#packFolder(options.folder, recipe);
      uploads.context = tar;
      recipe = { ...recipe, ignore };
    }
    if (!Object.values(uploads).some(Boolean)) return this.#build({ ...call, json: recipe }, options);
    const body = new FormData();
    body.set("recipe", JSON.stringify(recipe));
    for (const [part, content] of Object.entries(uploads)) {
      if (content) body.set(part, content);
    }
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
