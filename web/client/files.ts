import { BerthError, IncompleteError } from "./errors.js";
import type { Call, Transport } from "./transport.js";
import type {
  Abortable, Content, FileEdit, FileInfo, FileList, SearchResult, SkippedFile, SkippedFiles,
} from "./types.js";

export interface FileOptions extends Abortable {
  /** Whose permissions apply. "root" needs a session with sudo. */
  user?: string;
}

type ReadOptions = FileOptions & { /** Bytes, with both ends included. */ range?: { start: number; end?: number } };

/** A path, or something that has one, such as an entry of a list or a match of a search. */
export type FilePath = string | { path: string };

interface ModeOptions extends FileOptions {
  /** Text in octal, such as "755", or a number, such as 0o755. */
  mode?: string | number;
}

export interface WriteOptions extends ModeOptions {
  /** Fail with file_changed, unless the file has this version. */
  ifVersion?: string;
  /** Fail with file_changed if the file exists. */
  ifAbsent?: boolean;
}

export interface Versioned {
  content: Uint8Array<ArrayBuffer>;
  /** To give as `ifVersion`. */
  version: string;
}

/** Globs are as lines of a .gitignore, with {a,b} too. One with no slash matches a name at any depth. */
export interface FolderOptions extends FileOptions {
  exclude?: string | string[];
  /** Leave out .git and what .gitignore files name. It is the default of `find` and `search` only. */
  gitignore?: boolean;
}

export interface FindOptions extends FolderOptions {
  /** Where to look. The default is /workspace. */
  path?: FilePath;
}

export interface SearchOptions extends FindOptions {
  /** The pattern is an RE2 expression, not literal text. */
  regex?: boolean;
  ignoreCase?: boolean;
  glob?: string | string[];
  /** How many lines to give before and after each match. */
  context?: number;
  limit?: number;
  /** The `next_cursor` of a result that was truncated. */
  cursor?: string;
}

/** The folders of the computer that the SDK runs on. */
export interface LocalFolders {
  pack(folder: string, options: FolderOptions): Promise<() => AsyncIterable<Uint8Array>>;
  unpack(tar: AsyncIterable<Uint8Array>, folder: string): Promise<SkippedFiles>;
}

const pathOf = (path: FilePath) => (typeof path === "string" ? path : path.path);

function octal(mode: ModeOptions["mode"]): string | undefined {
  if (typeof mode !== "number") return mode;
  // As bits these are sticky, and lock the owner out.
  if (mode > 0o777 && mode <= 777) {
    throw new BerthError("invalid_request", `the mode ${mode} is in decimal; write 0o${mode}`);
  }
  return (mode % 0o10000).toString(8); // a mode from fs.stat has the file's type too
}

function conditions({ ifVersion, ifAbsent }: WriteOptions): Record<string, string> {
  const headers: Record<string, string> = ifAbsent ? { "If-None-Match": "*" } : {};
  if (ifVersion === undefined) return headers;
  if (!/^[\da-f]{64}$/.test(ifVersion)) throw new BerthError("invalid_request", "ifVersion is not a file's version");
  return { ...headers, "If-Match": `"${ifVersion}"` };
}

function filters({ exclude, gitignore }: FolderOptions): Call["query"] {
  return { exclude, gitignore: gitignore?.toString() };
}

/** A session's files. A relative path starts at /workspace, and ~ is the user's home. Every call wakes the session. */
export class Files {
  readonly #transport: Transport;
  readonly #path: string;

  constructor(transport: Transport, path: string) {
    this.#transport = transport;
    this.#path = path;
  }

  read(path: FilePath, options: ReadOptions = {}): Promise<Uint8Array<ArrayBuffer>> {
    return this.#transport.exchange(
      this.#read(path, options),
      async (response) => new Uint8Array(await response.arrayBuffer()),
    );
  }

  readText(path: FilePath, options: ReadOptions = {}): Promise<string> {
    return this.#transport.exchange(this.#read(path, options), (response) => response.text());
  }

  /** Yields a file that may be too large for memory. */
  stream(path: FilePath, options: ReadOptions = {}): AsyncGenerator<Uint8Array> {
    return this.#download(this.#read(path, options));
  }

  /** Reads a file, and the version with which a write or an edit can make sure that it is unchanged. */
  readVersioned(path: FilePath, options: FileOptions = {}): Promise<Versioned> {
    return this.#transport.exchange(this.#call("", path, options, { version: true }), async (response) => {
      const content = new Uint8Array(await response.arrayBuffer());
      const version = /[\da-f]{64}/.exec(response.headers.get("ETag") ?? "")?.[0];
      if (!version) throw new BerthError("internal", "the answer has no version; a proxy may have dropped its ETag");
      return { content, version };
    });
  }

  /** Replaces or makes a file and its folders, all at once or not at all. With a condition, it is never retried. */
  async write(path: FilePath, content: Content, options: WriteOptions = {}): Promise<FileInfo> {
    const call = this.#call("", path, options, { mode: octal(options.mode) });
    const headers = conditions(options);
    const once = Object.keys(headers).length > 0;
    return this.#transport.json({ ...call, method: "PUT", headers, body: content, once });
  }

  /** Replaces exact text. Unless that occurs once, the code is no_match or many_matches. It is never retried. */
  async edit(path: FilePath, edit: FileEdit, options: Omit<WriteOptions, "mode" | "ifAbsent"> = {}): Promise<FileInfo> {
    const call = this.#call("/edit", path, options);
    return this.#transport.json({ ...call, method: "POST", headers: conditions(options), json: edit, once: true });
  }

  /** Describes a path, without following a final link. For its `version`, the guest reads all of it. */
  stat(path: FilePath, options: FileOptions & { version?: boolean } = {}): Promise<FileInfo> {
    return this.#transport.json(this.#call("/stat", path, options, { version: options.version }));
  }

  /**
   * Yields a folder's entries in order of name: if `recursive` all below it, or down to a `depth`.
   * If some folders cannot be read, an IncompleteError names them after the rest.
   */
  list(path: FilePath, options: FileOptions & { recursive?: boolean; depth?: number } = {}): AsyncGenerator<FileInfo> {
    const { depth, recursive = depth !== undefined } = options;
    return this.#entries(this.#call("/list", path, options, { recursive, depth }));
  }

  /** Yields what matches a glob, such as "*.{ts,md}", below a folder. It ends as `list` does. */
  find(glob: string | string[], options: FindOptions = {}): AsyncGenerator<FileInfo> {
    return this.#entries(this.#call("/find", options.path ?? ".", options, { glob, ...filters(options) }));
  }

  /** Returns the lines that hold some text, in a file or below a folder. What could not be read is in `skipped`. */
  search(pattern: string, options: SearchOptions = {}): Promise<SearchResult> {
    const { path = ".", regex, ignoreCase, glob, context, limit, cursor } = options;
    const query = { pattern, regex, ignore_case: ignoreCase, glob, ...filters(options), context, limit, cursor };
    return this.#transport.json(this.#call("/search", path, options, query));
  }

  /** Makes a folder and its parents, unless they exist. */
  async mkdir(path: FilePath, options: ModeOptions = {}): Promise<FileInfo> {
    const call = this.#call("/mkdir", path, options, { mode: octal(options.mode) });
    return this.#transport.json({ ...call, method: "POST" });
  }

  move(path: FilePath, to: FilePath, options: FileOptions = {}): Promise<FileInfo> {
    const call = this.#call("/move", path, options, { to: pathOf(to) });
    return this.#transport.json({ ...call, method: "POST", once: true });
  }

  remove(path: FilePath, options: FileOptions & { recursive?: boolean } = {}): Promise<void> {
    return this.#transport.send({
      ...this.#call("", path, options, { recursive: options.recursive }),
      method: "DELETE",
      once: true,
    });
  }

  /** Yields a folder's contents as a tar. */
  downloadArchive(path: FilePath, options: FolderOptions = {}): AsyncGenerator<Uint8Array> {
    return this.#download(this.#call("/archive", path, options, filters(options)));
  }

  /** Unpacks a tar or a tar.gz into a folder, which is made if it is missing. */
  uploadArchive(path: FilePath, archive: Content, options: FileOptions = {}): Promise<void> {
    return this.#transport.send({ ...this.#call("/archive", path, options), method: "PUT", body: archive });
  }

  /** In Node, adds what is in a local folder to one of the session, which is made if need be. Links stay links. */
  async uploadFolder(local: string, path: FilePath, options: FolderOptions = {}): Promise<void> {
    const body = await this.#locally(options, (folders) => folders.pack(local, options));
    return this.#transport.send({ ...this.#call("/archive", path, options), method: "PUT", body });
  }

  /**
   * In Node, adds what is in a folder of the session to a local one, which is made if need be. Each file is replaced
   * whole or not at all, and nothing is written outside the folder or through a link. If some files cannot be read,
   * the rest arrives, and then an IncompleteError names them.
   */
  async downloadFolder(path: FilePath, local: string, options: FolderOptions = {}): Promise<void> {
    const lacks = await this.#locally(options, (folders) => folders.unpack(this.downloadArchive(path, options), local));
    if (lacks.skipped?.length || lacks.skipped_count) throw new IncompleteError(lacks);
  }

  async #locally<T>({ signal }: Abortable, work: (folders: LocalFolders) => Promise<T>): Promise<T> {
    const { folders } = this.#transport;
    if (!folders) throw new BerthError("invalid_request", "only Node has local folders; use an archive");
    try {
      return await work(folders);
    } catch (thrown) {
      signal?.throwIfAborted();
      throw BerthError.local(thrown);
    }
  }

  async *#entries(call: Call): AsyncGenerator<FileInfo> {
    const skipped: SkippedFile[] = [];
    let count = 0;
    yield* this.#transport.pages(call, (page: FileList) => {
      if (skipped.length < 100) skipped.push(...(page.skipped ?? []));
      count += page.skipped_count ?? 0;
      return page.files;
    });
    if (skipped.length || count) throw new IncompleteError({ skipped, skipped_count: count });
  }

  #call(verb: string, path: FilePath, { user, signal }: FileOptions, query?: Call["query"]): Call {
    return { path: this.#path + verb, query: { path: pathOf(path), user, ...query }, signal };
  }

  #read(path: FilePath, { range, ...options }: ReadOptions): Call {
    return { ...this.#call("", path, options), headers: range && { Range: `bytes=${range.start}-${range.end ?? ""}` } };
  }

  async *#download(call: Call): AsyncGenerator<Uint8Array> {
    yield* this.#transport.chunks(await this.#transport.exchange(call, (response) => response), call.signal);
  }
}
