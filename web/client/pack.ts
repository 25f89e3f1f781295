// Files of this computer as a tar, for Node.

import fs from "node:fs";
import { BerthError } from "./errors.js";
import { join } from "./events.js";
import type { FolderOptions } from "./files.js";
import { IgnoreRules } from "./ignore.js";

export const MAX_ENTRIES = 200_000;
const BLOCK = 512;
const CHUNK = 256 << 10;

/** A file, a folder or a link, by its name from the top of the tar. */
export interface Entry {
  name: string;
  info: fs.Stats;
}

type Bytes = Uint8Array<ArrayBuffer>;

const encode = (text: string) => new TextEncoder().encode(text);
export const padding = (size: number) => new Uint8Array((BLOCK - (size % BLOCK)) % BLOCK);
export const ending = () => new Uint8Array(2 * BLOCK);
export const isPacked = (info: fs.Stats) => info.isFile() || info.isDirectory() || info.isSymbolicLink();

function header(type: string, size: number, mode = 0, modifiedMs = 0): Bytes {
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
function extended(fields: Record<string, string>): Bytes[] {
  let records = "";
  for (const [key, value] of Object.entries(fields)) {
    const record = ` ${key}=${value}\n`;
    const length = encode(record).length; // and the digits of the total
    records += `${length + String(length + String(length).length).length}${record}`;
  }
  const content = encode(records);
  return [header("x", content.length), content, padding(content.length)];
}

/** Returns what comes before an entry's content, which has this size. */
export async function headers(top: string, { name: path, info }: Entry, size: number): Promise<Bytes[]> {
  if (info.isDirectory()) return [...extended({ path }), header("5", 0, info.mode, info.mtimeMs)];
  if (info.isSymbolicLink()) {
    const linkpath = await fs.promises.readlink(`${top}/${path}`);
    return [...extended({ path, linkpath }), header("2", 0, info.mode, info.mtimeMs)];
  }
  return [...extended({ path, size: String(size) }), header("0", size % 8 ** 11, info.mode, info.mtimeMs)];
}

async function* content(path: string, size: number): AsyncGenerator<Uint8Array> {
  let sent = 0;
  for await (const chunk of fs.createReadStream(path, { end: size - 1, highWaterMark: Math.min(size, CHUNK) })) {
    sent += chunk.length;
    yield chunk;
  }
  if (sent < size) throw new BerthError("conflict", `${JSON.stringify(path)} shrank while it was being read`);
  yield padding(size);
}

async function* stream(top: string, entries: Entry[]): AsyncGenerator<Uint8Array> {
  for (const entry of entries) {
    const size = entry.info.isFile() ? entry.info.size : 0;
    yield join(await headers(top, entry, size));
    if (size > 0) yield* content(`${top}/${entry.name}`, size);
  }
  yield ending();
}

async function* walk(top: string, folder: string, above: IgnoreRules): AsyncGenerator<Entry> {
  const rules = await above.inside(folder);
  for (const base of (await fs.promises.readdir(`${top}/${folder}`)).sort()) {
    const name = folder + base;
    const info = await fs.promises.lstat(`${top}/${name}`);
    if (!isPacked(info) || rules.matches(info.isDirectory() ? `${name}/` : name)) continue;
    yield { name, info };
    if (info.isDirectory()) yield* walk(top, `${name}/`, rules);
  }
}

/** Lists what is not ignored in a folder, and refuses too much. Each call of the result streams a tar of it afresh. */
export async function pack(folder: string, options: FolderOptions): Promise<() => AsyncIterable<Uint8Array>> {
  const top = await fs.promises.realpath(folder);
  const entries: Entry[] = [];
  for await (const entry of walk(top, "", await IgnoreRules.of(top, options))) {
    options.signal?.throwIfAborted();
    if (entries.push(entry) > MAX_ENTRIES) {
      throw new BerthError("limit_exceeded", `a folder may have ${MAX_ENTRIES} entries; exclude some of ${folder}`);
    }
  }
  return () => stream(top, entries);
}
