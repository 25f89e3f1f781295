// What an upload of a folder leaves out, for Node: globs, and what .gitignore files list.

import fs from "node:fs";
import { basename, dirname } from "node:path";
import ignore, { type Ignore } from "ignore";
import { BerthError } from "./errors.js";
import type { FolderOptions } from "./files.js";

const MAX_GITIGNORE_BYTES = 1 << 20;
const MAX_ALTERNATIVES = 1024;

/** Returns the text of a file of patterns, in UTF-8 or, with a byte-order mark, UTF-16. */
export async function readRules(path: string, limit: number): Promise<string> {
  if ((await fs.promises.stat(path)).size > limit) {
    throw new BerthError("limit_exceeded", `${path} may have at most ${limit >> 10} KiB`);
  }
  const content = await fs.promises.readFile(path);
  const encodings: Record<string, string> = { "255,254": "utf-16le", "254,255": "utf-16be" };
  return new TextDecoder(encodings[content.subarray(0, 2).join()]).decode(content);
}

/** Spells out each {a,b}, which .gitignore's patterns lack. A brace that is escaped or in a class stays text. */
function alternatives(glob: string): string[] {
  const opened: { starts: string[]; choices: string[] }[] = [];
  let current = [""];
  for (const [token] of glob.matchAll(/\\.|\[[^\]]+\]|./gs)) {
    const brace = opened.at(-1);
    if (token === "{") {
      opened.push({ starts: current, choices: [] });
      current = [""];
    } else if (token === "," && brace) {
      brace.choices.push(...current);
      current = [""];
    } else if (token === "}" && brace) {
      opened.pop();
      const choices = [...brace.choices, ...current];
      if (brace.starts.length * choices.length > MAX_ALTERNATIVES) {
        throw new BerthError("limit_exceeded", `a glob may stand for ${MAX_ALTERNATIVES} alternatives`);
      }
      current = brace.starts.flatMap((start) => choices.map((choice) => start + choice));
    } else {
      current = current.map((start) => start + token);
    }
  }
  if (opened.length > 0 || glob.startsWith("!") || !glob.trim()) {
    throw new BerthError("invalid_request", `${JSON.stringify(glob)} is empty, starts with ! or leaves a brace open`);
  }
  return current.map((line) => line.replace(/^[#!]/, "\\$&").replace(/^\.\//, "/"));
}

const noRules = () => ignore({ ignorecase: false, allowRelativePaths: true });
const literal = (path: string) => path.replace(/[\\*?[\]]/g, "\\$&");

/** Returns the lines of a folder's .gitignore as they would read in the root's. As git does, it follows no link. */
async function listed(root: string, folder: string): Promise<string[]> {
  const path = `${root}/${folder}.gitignore`;
  if (!fs.existsSync(path) || !(await fs.promises.lstat(path)).isFile()) return [];
  const lines = (await readRules(path, MAX_GITIGNORE_BYTES)).split(/\r?\n/);
  return lines.filter((line) => !/^(#|!?\/? *$)/.test(line)).map((line) => {
    const pattern = line.replace(/^!/, "");
    const isAnchored = /\/ *[^ ]/.test(pattern);
    return `${pattern === line ? "" : "!"}/${literal(folder)}${isAnchored ? "" : "**/"}${pattern.replace(/^\//, "")}`;
  });
}

/** Returns the root of the repository that a folder is in, or else the folder, and the names that lead down from it. */
function repository(folder: string): { root: string; steps: string[] } {
  const steps: string[] = [];
  for (let root = folder; ; root = dirname(root)) {
    if (fs.existsSync(`${root}/.git`)) return { root, steps };
    if (root === dirname(root)) return { root: folder, steps: [] };
    steps.unshift(basename(root));
  }
}

/** The rules in force in one folder of a walk. Names start at the top of the walk, and a folder's ends in a slash. */
export class IgnoreRules {
  private constructor(
    private readonly excluded: Ignore,
    /** Unless .gitignore does not count: the repository's root, the walk's top from there, and the rules so far. */
    private readonly git?: { root: string; top: string; rules: Ignore },
  ) {}

  static async of(folder: string, { exclude = [], gitignore }: FolderOptions): Promise<IgnoreRules> {
    const excluded = noRules().add([exclude].flat().flatMap(alternatives));
    if (!gitignore) return new IgnoreRules(excluded);
    const { root, steps } = repository(folder);
    const rules = noRules();
    let top = "";
    for (const step of steps) {
      rules.add(await listed(root, top));
      top += `${step}/`;
      rules.add(`!/${literal(top)}`); // a folder that was asked for is not left out as a whole
    }
    return new IgnoreRules(excluded.add(".git"), { root, top, rules });
  }

  /** Adds the folder's own .gitignore. */
  async inside(folder: string): Promise<IgnoreRules> {
    const { git } = this;
    const lines = git ? await listed(git.root, git.top + folder) : [];
    if (!git || lines.length === 0) return this;
    return new IgnoreRules(this.excluded, { ...git, rules: noRules().add(git.rules).add(lines) });
  }

  matches(name: string): boolean {
    return this.excluded.ignores(name) || (this.git?.rules.ignores(this.git.top + name) ?? false);
  }
}
