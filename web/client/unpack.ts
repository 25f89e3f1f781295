// A guest's tar, added to a folder of this computer, for Node. The guest is hostile, and so is each entry.

import fs from "node:fs";
import { sep } from "node:path";
import { createTarDecoder, type TarHeader } from "modern-tar";
import { BerthError } from "./errors.js";
import { join } from "./events.js";
import { randomName } from "./names.js";
import { MAX_ENTRIES } from "./pack.js";
import type { SkippedFile, SkippedFiles } from "./types.js";
import { itemsOf, StreamedBody } from "./upload.js";

const MAX_DEPTH = 128;
/** Of all new folders together. */
const MAX_NAME_BYTES = 32 << 20;
const MAX_REPORT_BYTES = 4 << 20;

const SPECIAL_ON_WINDOWS = /[\\:]|[. ]$|^(con|prn|aux|nul|com\d|lpt\d) *(\.|$)/i;

const quote = (name: string) => JSON.stringify(name.slice(0, 200));
const invalid = (name: string, fault: string) =>
  new BerthError("invalid_archive", `the archive's entry ${quote(name)} ${fault}`);

function partsOf(name: string): string[] {
  const parts = name.split("/").filter((part) => part !== "" && part !== ".");
  if (name.startsWith("/") || parts.includes("..") || name.includes("\0")) {
    throw invalid(name, "leads outside the folder");
  }
  if (sep !== "/" && parts.some((part) => SPECIAL_ON_WINDOWS.test(part))) {
    throw invalid(name, "cannot be a name on Windows");
  }
  if (parts.length > MAX_DEPTH) {
    throw new BerthError("limit_exceeded", `a name in an archive may have ${MAX_DEPTH} parts; ${quote(name)} has more`);
  }
  return parts;
}

async function lstatIfThere(path: string): Promise<fs.Stats | undefined> {
  try {
    return await fs.promises.lstat(path);
  } catch (thrown) {
    if ((thrown as { code?: string }).code === "ENOENT") return undefined;
    throw thrown;
  }
}

/** Never goes through a link, be it the archive's or one that was there. Each file appears whole or not at all. */
class Target {
  /** New folders, which get their modes last. */
  readonly #made = new Map<string, number>();
  #nameBytes = 0;

  constructor(private readonly top: string) {}

  async write(header: TarHeader, content: AsyncIterable<Uint8Array>): Promise<void> {
    const { name, type, linkname = "", mtime } = header;
    const parts = partsOf(name);
    const mode = (header.mode ?? 0) & 0o777;
    if (type === "directory") {
      const folder = await this.#folder(parts);
      if (this.#made.has(folder)) this.#made.set(folder, mode);
      return;
    }
    if (type !== "file" && type !== "symlink") throw invalid(name, "is not a plain file, a folder or a symbolic link");
    const folder = await this.#folder(parts.slice(0, -1));
    const path = `${folder}/${parts.at(-1) ?? "."}`;
    if ((await lstatIfThere(path))?.isDirectory()) {
      throw new BerthError("not_a_file", `the archive's entry ${quote(name)} would replace a folder`);
    }
    const temporary = `${folder}/${randomName(".berth-")}`;
    try {
      if (type === "symlink") {
        await fs.promises.symlink(linkname, temporary);
      } else {
        await fs.promises.writeFile(temporary, content, { flag: "wx", mode: 0o600 });
        await fs.promises.chmod(temporary, mode);
        if (mtime?.getTime()) await fs.promises.utimes(temporary, mtime, mtime);
      }
      await fs.promises.rename(temporary, path);
    } catch (thrown) {
      await fs.promises.rm(temporary, { force: true });
      throw thrown;
    }
  }

  /** Takes children first, while they can be reached. */
  async setFolderModes(): Promise<void> {
    for (const [folder, mode] of [...this.#made].reverse()) await fs.promises.chmod(folder, mode);
  }

  /** Makes a folder and its parents, unless they exist. */
  async #folder(parts: string[]): Promise<string> {
    let path = this.top;
    for (const part of parts) {
      path += `/${part}`;
      const info = await lstatIfThere(path);
      if (!info) {
        await this.#make(path);
      } else if (info.isSymbolicLink()) {
        throw new BerthError("invalid_archive", `the archive goes through the symbolic link ${quote(path)}`);
      } else if (!info.isDirectory()) {
        throw new BerthError("not_a_folder", `the archive needs a folder at ${quote(path)}, which is a file`);
      }
    }
    return path;
  }

  async #make(folder: string): Promise<void> {
    this.#nameBytes += folder.length;
    if (this.#made.size >= MAX_ENTRIES || this.#nameBytes > MAX_NAME_BYTES) {
      const limit = `${MAX_ENTRIES} folders, with ${MAX_NAME_BYTES >> 20} MiB of names`;
      throw new BerthError("limit_exceeded", `an archive may make ${limit}`);
    }
    await fs.promises.mkdir(folder, { mode: 0o700 });
    this.#made.set(folder, 0o755);
  }
}

/** Yields what the decoder gives, and tells its complaints from the failures of the transfer and of the disk. */
async function* decoded<T>(stream: ReadableStream<T>): AsyncGenerator<T> {
  try {
    yield* itemsOf(stream);
  } catch (thrown) {
    throw BerthError.from(thrown, "invalid_archive");
  }
}

async function readReport({ name, size }: TarHeader, content: AsyncIterable<Uint8Array>): Promise<SkippedFiles> {
  if (size > MAX_REPORT_BYTES) throw invalid(name, `has over ${MAX_REPORT_BYTES} bytes`);
  const chunks: Uint8Array[] = [];
  for await (const chunk of content) chunks.push(chunk);
  try {
    const { skipped = [], skipped_count } = JSON.parse(new TextDecoder().decode(join(chunks))) as SkippedFiles;
    const text = ({ path, code, detail }: SkippedFile) => ({ path: `${path}`, code: `${code}` as const, detail });
    return { skipped: skipped.map(text), skipped_count: Number(skipped_count) || skipped.length };
  } catch {
    throw invalid(name, "is not a list of skipped files");
  }
}

/** Unpacks a tar as it comes, and returns what is missing from the folder. Nothing is written once it has settled. */
export async function unpack(tar: AsyncIterable<Uint8Array>, folder: string): Promise<SkippedFiles> {
  const source = new StreamedBody(tar);
  const target = new Target(folder);
  const lacks = { skipped: [] as SkippedFile[], skipped_count: 0 };
  const note = ({ skipped = [], skipped_count = skipped.length }: SkippedFiles) => {
    lacks.skipped = [...lacks.skipped, ...skipped].slice(0, 100);
    lacks.skipped_count += skipped_count;
  };
  const makeTop = () => fs.promises.mkdir(folder, { recursive: true }); // not before the server has agreed
  let count = 0;
  try {
    for await (const { header, body } of decoded(source.stream.pipeThrough(createTarDecoder({ strict: true })))) {
      if (count === 0) await makeTop();
      if (count++ > MAX_ENTRIES) throw new BerthError("limit_exceeded", `an archive may have ${MAX_ENTRIES} entries`);
      if (header.pax?.comment === "berth:skipped") {
        note(await readReport(header, decoded(body)));
      } else if (`${header.name}${header.linkname}`.includes("\ufffd")) {
        // The decoder has lost the name's bytes, so two files could get one name.
        note({ skipped: [{ path: header.name, code: "invalid_archive", detail: "the name is not UTF-8" }] });
        await body.cancel();
      } else {
        await target.write(header, decoded(body));
        if (header.type !== "file") await body.cancel();
      }
    }
    await makeTop();
    return lacks;
  } finally {
    source.close();
    await target.setFolderModes();
  }
}
