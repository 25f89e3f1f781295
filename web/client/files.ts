import type { Call, Transport } from "./transport.js";
import type { Abortable, Content, FileInfo, FileList } from "./types.js";

export interface FileOptions extends Abortable {
  /** Whose permissions apply. "root" needs a session with sudo. */
  user?: string;
}

type ReadOptions = FileOptions & { /** Bytes, with both ends included. */ range?: { start: number; end?: number } };
type WriteOptions = FileOptions & { /** In octal, such as "755". */ mode?: string };

/** A session's files. A relative path starts at /workspace. Every call wakes the session. */
export class Files {
  readonly #transport: Transport;
  readonly #path: string;

  constructor(transport: Transport, path: string) {
    this.#transport = transport;
    this.#path = path;
  }

  read(path: string, options: ReadOptions = {}): Promise<Uint8Array<ArrayBuffer>> {
    return this.#transport.exchange(
      this.#read(path, options),
      async (response) => new Uint8Array(await response.arrayBuffer()),
    );
  }

  readText(path: string, options: ReadOptions = {}): Promise<string> {
    return this.#transport.exchange(this.#read(path, options), (response) => response.text());
  }

  /** Yields a file that may be too large for memory. */
  stream(path: string, options: ReadOptions = {}): AsyncGenerator<Uint8Array> {
    return this.#download(this.#read(path, options));
  }

  /** Replaces or makes a file and its folders, all at once or not at all. */
  write(path: string, content: Content, options: WriteOptions = {}): Promise<FileInfo> {
    return this.#transport.json({
      ...this.#call("", path, options, { mode: options.mode }),
      method: "PUT",
      body: content,
    });
  }

  /** Describes a path, without following a final link. */
  stat(path: string, options: FileOptions = {}): Promise<FileInfo> {
    return this.#transport.json(this.#call("/stat", path, options));
  }

  /** Yields a folder's entries in order of name. */
  list(path: string, options: FileOptions = {}): AsyncGenerator<FileInfo> {
    return this.#transport.pages(this.#call("/list", path, options), (page: FileList) => page.files);
  }

  /** Makes a folder and its parents, unless they exist. */
  mkdir(path: string, options: WriteOptions = {}): Promise<FileInfo> {
    return this.#transport.json({ ...this.#call("/mkdir", path, options, { mode: options.mode }), method: "POST" });
  }

  move(path: string, to: string, options: FileOptions = {}): Promise<FileInfo> {
    return this.#transport.json({ ...this.#call("/move", path, options, { to }), method: "POST", once: true });
  }

  remove(path: string, options: FileOptions & { recursive?: boolean } = {}): Promise<void> {
    return this.#transport.send({
      ...this.#call("", path, options, { recursive: options.recursive }),
      method: "DELETE",
      once: true,
    });
  }

  /** Yields a folder's contents as a tar. */
  downloadArchive(path: string, options: FileOptions = {}): AsyncGenerator<Uint8Array> {
    return this.#download(this.#call("/archive", path, options));
  }

  /** Unpacks a tar or a tar.gz into a folder, which is made if it is missing. */
  uploadArchive(path: string, archive: Content, options: FileOptions = {}): Promise<void> {
    return this.#transport.send({ ...this.#call("/archive", path, options), method: "PUT", body: archive });
  }

  #call(verb: string, path: string, { user, signal }: FileOptions, query?: Call["query"]): Call {
    return { path: this.#path + verb, query: { path, user, ...query }, signal };
  }

  #read(path: string, { range, ...options }: ReadOptions): Call {
    return { ...this.#call("", path, options), headers: range && { Range: `bytes=${range.start}-${range.end ?? ""}` } };
  }

  async *#download(call: Call): AsyncGenerator<Uint8Array> {
    yield* this.#transport.chunks(await this.#transport.exchange(call, (response) => response), call.signal);
  }
}
