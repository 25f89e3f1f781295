// A folder as the context of a build, for Node. The server applies .dockerignore too: this only spares the upload.

import fs from "node:fs";
import { BerthError } from "./errors.js";
import { readRules } from "./ignore.js";
import { ending, type Entry, headers, isPacked, MAX_ENTRIES, padding } from "./pack.js";
import type { PackedFolder } from "./templates.js";
import type { BuildRequest } from "./types.js";

const MAX_BYTES = 2 * 1024 * 1024 * 1024;
const MAX_IGNORE_BYTES = 64 << 10;
/** A larger file is read only while it is sent, where Node can do that. */
const MAX_HELD_BYTES = 256 << 10;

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
  return (await readRules(path, MAX_IGNORE_BYTES)) || "\n"; // even an empty one wins
}

/** Yields what is not ignored below a folder. Links are not followed. */
async function* list(top: string, folder: string, patterns: Pattern[]): AsyncGenerator<Entry> {
  for (const base of (await fs.promises.readdir(`${top}/${folder}`)).sort()) {
    const name = folder + base;
    const info = await fs.promises.lstat(`${top}/${name}`);
    const last = patterns.filter((pattern) => pattern.matcher.test(name)).pop();
    const ignored = last !== undefined && !last.isException && name !== "Dockerfile";
    if (!ignored && isPacked(info)) yield { name, info };
    if (info.isDirectory() && (!ignored || patterns.some((p) => p.isException && p.mayMatchIn(name)))) {
      yield* list(top, `${name}/`, patterns);
    }
  }
}

async function parts(top: string, entry: Entry): Promise<BlobPart[]> {
  if (!entry.info.isFile()) return headers(top, entry, 0);
  const path = `${top}/${entry.name}`;
  const lazy = entry.info.size > MAX_HELD_BYTES ? await fs.openAsBlob?.(path) : undefined;
  const content = lazy ?? new Blob([await fs.promises.readFile(path)]);
  return [...(await headers(top, entry, content.size)), content, padding(content.size)];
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
  const tar: BlobPart[] = [];
  for (const entry of entries) tar.push(...(await parts(folder, entry)));
  return { tar: new Blob([...tar, ending()]), ignore };
}
