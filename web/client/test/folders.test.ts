// Folders of this computer, to and from a scripted gateway.

import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { tmpdir } from "node:os";
import { dirname } from "node:path";
import { packTar, type TarHeader, unpackTar } from "modern-tar";
import { afterEach, beforeEach, expect, test } from "vitest";
import { Client, type FolderOptions, IncompleteError } from "../node.js";
import { answering, problem } from "./server.js";

const cases = JSON.parse(fs.readFileSync(new URL("../../../protocol/golden/ignore.json", import.meta.url), "utf8"));
const empty = Object.fromEntries(cases.files.map((name: string) => [name, ""]));

let top: string;
beforeEach(() => void (top = fs.mkdtempSync(`${tmpdir()}/berth-`)));
afterEach(() => {
  execFileSync("chmod", ["-R", "u+w", top]);
  fs.rmSync(top, { recursive: true });
});

const filesOf = (fetch: typeof globalThis.fetch) =>
  new Client({ url: "http://127.0.0.1:1", token: "t", fetch }).session("s").files;

const entry = (name: string, body = "", more: Partial<TarHeader> = {}) => ({
  header: { name, size: body.length, ...more },
  body,
});
const link = (name: string, linkname: string) => entry(name, "", { type: "symlink", linkname });
const download = (tar: BodyInit, target: string, options: FolderOptions = {}) =>
  filesOf(async () => new Response(tar)).downloadFolder("out", target, options);

function layOut(files: Record<string, string>) {
  for (const [name, text] of Object.entries(files)) {
    fs.mkdirSync(dirname(`${top}/${name}`), { recursive: true });
    fs.writeFileSync(`${top}/${name}`, text);
  }
}

function contents() {
  const names = execFileSync("find", [top, "-type", "f", "-printf", "%P\\0"], { encoding: "utf8" }).split("\0");
  return Object.fromEntries(names.slice(0, -1).map((name) => [name, fs.readFileSync(`${top}/${name}`, "utf8")]));
}

async function uploaded(folder: string, options: FolderOptions = {}) {
  let tar = new ArrayBuffer(0);
  const files = filesOf(async (url, init) => {
    tar = await new Request(url, init).arrayBuffer();
    return new Response();
  });
  await files.uploadFolder(folder, "in", options);
  const headers = (await unpackTar(tar, { strict: true })).map(({ header }) => header);
  return headers.filter(({ type }) => type !== "directory").map(({ name }) => name).sort();
}

test.each([
  ["a parent", () => [entry("../outside/kept", "x")]],
  ["a parent further in", () => [entry("a/../../outside/kept", "x")]],
  ["an absolute name", () => [entry(`${top}/outside/kept`, "x")]],
  ["its own link", () => [link("a", "../outside"), entry("a/kept", "x")]],
  ["a link that was there", () => [entry("old-link/kept", "x")]],
  ["a folder's mode through a link", () => [entry("old-link", "", { type: "directory", mode: 0 })]],
  ["a hard link", () => [entry("a", "", { type: "link", linkname: "../outside/kept" })]],
  ["a pipe", () => [entry("a", "", { type: "fifo" })]],
  ["a file in place of a folder", () => [entry("folder", "x")]],
  ["a link in place of the target", () => [link(".", "../outside")]],
  ["a folder in place of a file", () => [entry("folder/kept/a", "x")]],
  ["a deep name", () => [entry(`${"a/".repeat(200)}b`)]],
  ["a name that is not UTF-8", () => [entry("a\ufffd", "x")]],
])("a tar with %s is refused and harms nothing", async (_, entries) => {
  const before = { "outside/kept": "mine", "target/folder/kept": "mine" };
  layOut(before);
  fs.symlinkSync("../outside", `${top}/target/old-link`);
  const { mode } = fs.statSync(`${top}/outside`);
  const code = expect.stringMatching(/^(invalid_archive|not_a_|limit_exceeded)/);
  await expect(download(await packTar(entries()), `${top}/target`)).rejects.toMatchObject({ code });
  expect([contents(), fs.statSync(`${top}/outside`).mode]).toEqual([before, mode]);
});

test("a file replaces a link and has no setuid bit", async () => {
  layOut({ kept: "mine" });
  const file = entry("a", "new", { mode: 0o4750, mtime: new Date(1e6) });
  const folder = entry("b/", "", { type: "directory", mode: 0o555 });
  await download(await packTar([link("a", "../kept"), file, folder, entry("b/c", "in")]), `${top}/target`);
  expect(contents()).toEqual({ kept: "mine", "target/a": "new", "target/b/c": "in" });
  const [a, b] = ["a", "b"].map((name) => fs.statSync(`${top}/target/${name}`));
  expect([a.mode & 0o7777, a.mtimeMs, b.mode & 0o7777]).toEqual([0o750, 1e6, 0o555]);
});

test.each([1024, 1100, 1536, 3000])("a transfer that ends after %d bytes loses nothing", async (length) => {
  layOut({ b: "mine" });
  const start = (await packTar([entry("a", "new"), entry("b", "x".repeat(5000))])).slice(0, length);
  await expect(download(start, top)).rejects.toMatchObject({ code: "invalid_archive" });
  expect({ a: "new", ...contents() }).toEqual({ a: "new", b: "mine" });
});

test.each(["cut", "aborted"])("a download that is %s inside a file leaves no part", async (how) => {
  layOut({ a: "mine" });
  const start = (await packTar([entry("a", "x".repeat(5000))])).slice(0, 3000);
  const abort = new AbortController();
  const tar = new ReadableStream({
    start: (stream) => stream.enqueue(start),
    async pull(stream) {
      await expect.poll(() => fs.readdirSync(top), { timeout: 60_000 }).toHaveLength(2);
      if (how === "aborted") abort.abort({ code: "mine" });
      stream.error(new TypeError("terminated"));
    },
  });
  const code = how === "cut" ? "connection_failed" : "mine";
  await expect(download(tar, top, { signal: abort.signal })).rejects.toMatchObject({ code });
  expect(contents()).toEqual({ a: "mine" });
});

test("a refused download makes no folder", async () => {
  const files = filesOf(async () => problem(404, "file_not_found"));
  await expect(files.downloadFolder("out", `${top}/target`)).rejects.toMatchObject({ code: "file_not_found" });
  expect(fs.readdirSync(top)).toEqual([]);
});

test("what was left out is named after the rest", async () => {
  const report = { skipped: [{ path: "/out/b\n", code: "permission_denied", detail: "no" }], skipped_count: 3 };
  const last = entry(".berth-skipped.json", JSON.stringify(report), { pax: { comment: "berth:skipped" } });
  const error = await download(await packTar([entry(".berth-skipped.json", "a user's"), last]), top).catch((e) => e);
  expect(error).toBeInstanceOf(IncompleteError);
  expect(error).toMatchObject({ code: "permission_denied", skipped: report.skipped, skippedCount: 3 });
  expect(error.message).toContain('"/out/b\\n" (permission_denied), 2 more');
  expect(contents()).toEqual({ ".berth-skipped.json": "a user's" });
});

test.each(cases.tops as string[])("an upload of %s ignores what git does", async (folder) => {
  layOut({ ...empty, ...cases.rules });
  execFileSync("git", ["init", "--quiet", top]);
  const words = ["ls-files", "-z", "--others", "--exclude-per-directory=.gitignore"];
  const wanted = execFileSync("git", words, { cwd: `${top}/${folder}`, encoding: "utf8" }).split("\0").slice(0, -1);
  expect(await uploaded(`${top}/${folder}`, { gitignore: true })).toEqual(wanted.sort());
});

test("an ignored folder that is asked for is sent", async () => {
  layOut({ ".git/HEAD": "", ".gitignore": "dist/\n*.map", "dist/a.js": "", "dist/a.map": "" });
  expect(await uploaded(`${top}/dist`, { gitignore: true })).toEqual(["a.js"]);
  expect(await uploaded(top)).toHaveLength(4);
});

test.each(Object.entries<string[]>(cases.excludes))("an upload leaves out %s", async (exclude, leftOut) => {
  layOut(empty);
  const sent = await uploaded(top, { exclude });
  expect(cases.files.filter((name: string) => !sent.includes(name)).sort()).toEqual(leftOut.sort());
});

test.each(["", "!a", "{a,b", "{a,b}".repeat(20)])("the glob %j is refused", async (exclude) => {
  await expect(uploaded(top, { exclude })).rejects.toMatchObject({ code: expect.stringMatching(/^(invalid|limit)_/) });
});

test("an upload is packed afresh for a retry, and names a file that has shrunk", async () => {
  layOut({ a: "long" });
  const files = filesOf(async (url, init) => {
    await new Request(url, init).arrayBuffer();
    layOut({ a: "" });
    return problem(503, "unavailable");
  });
  await expect(files.uploadFolder(top, "in")).rejects.toThrow('/a" shrank');
});

test("a missing folder has a code, and only Node has folders", async () => {
  await expect(uploaded(`${top}/missing`)).rejects.toMatchObject({ code: "file_not_found" });
  await expect(answering([]).session.files.uploadFolder(top, "in")).rejects.toThrow("only Node");
});
