// A folder as the context of a build, for Node. The server applies .dockerignore too: this only spares the upload.

import fs from "node:fs";
import { BerthError } from "./errors.js";
import type { PackedFolder } from "./templates.js";
import type { BuildRequest } from "./types.js";

const MAX_BYTES = 2 * 1024 * 1024 * 1024;
const MAX_ENTRIES = 200_000;
const MAX_IGNORE_BYTES = 64 << 10;
/** A larger file is read only while it is sent, where Node can do that. */
const MAX_HELD_BYTES = 256 << 10;
const BLOCK = 512;

const WILDCARDS: Record<string, string> = { "*": "[^/]*", "?": "[^/]", "**/": "(.*/)?", "**": ".*" };
/** As in Docker, two stars stand for whole folders, unless they end a pattern or start one with no other wildcard. */
const INNER_STARS = /(?!^\*\*[^*?[\\]*$)\*\*(?=[^/])/g;

class Pattern {
  readonly isException: boolean;
  readonly matcher: RegExp;
  readonly #text: string;

  constructor(line: string) {
    this.isException = line.startsWith("!");
    const parts: string[] = [];
    for (const part of line.replace(/^!/, "").trim().split("/")) {
      if (part === ".." && parts.length > 0 && parts.at(-1) !== "..") parts.pop();
      else if (part && part !== ".") parts.push(part);
    }
    this.#text = parts.join("/");
    const source = this.#text.replace(INNER_STARS, "**/").replace(/\*\*\/?|\\.|\[[^\]]*\]|[^\w/]/gs, (token) => {
      if (token.length > 1 && token.startsWith("[")) return token;
      return WILDCARDS[token] ?? `\\u${token.charCodeAt(token.length - 1).toString(16).padStart(4, "0")}`;
    });
    try {
      this.matcher = new RegExp(`^${source}(/.*)?$`, "s");
    } catch {
      throw new BerthError("invalid_request", `.dockerignore cannot be used: ${JSON.stringify(line)} is malformed`);
    }
  }

  mayMatchIn(folder: string): boolean {
    const literal = this.#text.replace(/[*?[\\].*/s, "");
    const deepEnough = this.#text.includes("**") || this.#text.split("/").length > folder.split("/").length;
    return literal.startsWith(`${folder}/`) || (deepEnough && `${folder}/`.startsWith(literal));
  }
}

async function readIgnore(folder: string, recipe: BuildRequest): Promise<string> {
  const own = `${folder}/Dockerfile.dockerignore`;
  const hasSource = [recipe.from, recipe.image, recipe.dockerfile].some(Boolean);
  const path = !hasSource && fs.existsSync(own) ? own : `${folder}/.dockerignore`;
  if (!fs.existsSync(path)) return "";
  if ((await fs.promises.stat(path)).size > MAX_IGNORE_BYTES) {
    throw new BerthError("limit_exceeded", `.dockerignore may have at most ${MAX_IGNORE_BYTES >> 10} KiB`);
  }
  const content = await fs.promises.readFile(path);
  const encodings: Record<string, string> = { "255,254": "utf-16le", "254,255": "utf-16be" };
  return new TextDecoder(encodings[content.subarray(0, 2).join()]).decode(content) || "\n"; // even an empty one wins
}

interface Entry {
  name: string;
  info: fs.Stats;
}

/** Yields what is not ignored below a folder. Links are not followed. */
async function* list(top: string, folder: string, patterns: Pattern[]): AsyncGenerator<Entry> {
  for (const base of (await fs.promises.readdir(`${top}/${folder}`)).sort()) {
    const name = folder + base;
    const info = await fs.promises.lstat(`${top}/${name}`);
    const last = patterns.filter((pattern) => pattern.matcher.test(name)).pop();
    const ignored = last !== undefined && !last.isException && name !== "Dockerfile";
    if (!ignored && (info.isFile() || info.isDirectory() || info.isSymbolicLink())) yield { name, info };
    if (info.isDirectory() && (!ignored || patterns.some((p) => p.isException && p.mayMatchIn(name)))) {
      yield* list(top, `${name}/`, patterns);
    }
  }
}

const encode = (text: string) => new TextEncoder().encode(text);
const padding = (size: number) => new Uint8Array((BLOCK - (size % BLOCK)) % BLOCK);

function header(type: string, size: number, mode = 0, modifiedMs = 0): BlobPart {
  const block = new Uint8Array(BLOCK);
  const octal = (at: number, digits: number, value: number) =>
    block.set(encode(value.toString(8).padStart(digits, "0")), at);
  octal(100, 7, mode & 0o777);
  octal(124, 11, size);
  octal(136, 11, Math.min(Math.max(Math.floor(modifiedMs / 1000), 0), 8 ** 11 - 1));
  block.set(encode(" ".repeat(8) + type), 148);
  block.set(encode("ustar\u000000"), 257);
  octal(148, 7, block.reduce((sum, byte) => sum + byte));
  return block;
}

/** Returns an extended header, which takes names of any length. */
function extended(fields: Record<string, string>): BlobPart[] {
  let records = "";
  for (const [key, value] of Object.entries(fields)) {
    const record = ` ${key}=${value}\n`;
    const length = encode(record).length; // and the digits of the total
    records += `${length + String(length + String(length).length).length}${record}`;
  }
  const content = encode(records);
  return [header("x", content.length), content, padding(content.length)];
}

async function pack(top: string, { name, info }: Entry): Promise<BlobPart[]> {
  const path = `${top}/${name}`;
  if (info.isDirectory()) return [...extended({ path: name }), header("5", 0, info.mode, info.mtimeMs)];
  if (info.isSymbolicLink()) {
    const linkpath = await fs.promises.readlink(path);
    return [...extended({ path: name, linkpath }), header("2", 0, info.mode, info.mtimeMs)];
  }
  const lazy = info.size > MAX_HELD_BYTES ? await fs.openAsBlob?.(path) : undefined;
  const content = lazy ?? new Blob([await fs.promises.readFile(path)]);
  const { size } = content;
  return [...extended({ path: name }), header("0", size, info.mode, info.mtimeMs), content, padding(size)];
}

/** Returns a tar of what is not ignored in a folder, after refusing one that is too large. */
export async function packFolder(folder: string, recipe: BuildRequest): Promise<PackedFolder> {
  const ignore = recipe.ignore || (await readIgnore(folder, recipe));
  if (ignore.includes("\0")) throw new BerthError("invalid_request", ".dockerignore has a NUL byte; save it as UTF-8");
  const lines = ignore.split(/[\r\n]/).filter((line) => line.trim() && !line.startsWith("#"));
  const entries: Entry[] = [];
  let bytes = 0;
  for await (const entry of list(folder, "", lines.map((line) => new Pattern(line.trim())))) {
    entries.push(entry);
    bytes += entry.info.isFile() ? entry.info.size : 0;
    if (bytes > MAX_BYTES || entries.length > MAX_ENTRIES) {
      throw new BerthError(
        "too_large",
        `a context may have ${MAX_BYTES / 2 ** 30} GiB in ${MAX_ENTRIES} files and folders, and with ` +
          `${JSON.stringify(entry.name)} it has more; list what the build does not need in .dockerignore`,
      );
    }
  }
  const parts: BlobPart[] = [];
  for (const entry of entries) parts.push(...(await pack(folder, entry)));
  return { tar: new Blob([...parts, new Uint8Array(2 * BLOCK)]), ignore };
}
