// Runs cells of JavaScript or TypeScript in Node's own global scope.
// kernels.go describes what passes between this program and the agent.
"use strict";

// A cell may declare any global name as its own, so nothing here relies on one of Node's.
const { Array, Error, JSON, Object, Promise, String } = globalThis; // eslint-disable-line no-redeclare
const { Buffer } = require("node:buffer");
const fs = require("node:fs");
const modules = require("node:module");
const net = require("node:net");
const path = require("node:path");
const process = require("node:process");
const readline = require("node:readline");
const timers = require("node:timers/promises");
const url = require("node:url");
const util = require("node:util");
const vm = require("node:vm");

/**
 * @typedef {{code: string, count: number, env: Variables, own_env?: Variables}} Request
 * @typedef {Record<string, string | null | undefined>} Variables
 * @typedef {{start: number, end: number, text: string}} Edit
 * @typedef {import("acorn").Statement | import("acorn").ModuleDeclaration} Statement
 */

const [SOURCE_FD, REQUESTS_FD, MESSAGES_FD] = [3, 4, 5];
const MAX_JSON_CHARACTERS = 1 << 20;
const ERROR_END_CHARACTERS = 50_000;
const VALUE_END_CHARACTERS = 600_000;
/** The folders whose node_modules have what `npm install --global` installs, for a user and for root. */
const GLOBAL_FOLDERS = [path.join(process.env.HOME ?? "/", ".local/lib"), "/usr/local/lib", "/usr/lib"];

const acorn = require("internal/deps/acorn/acorn/dist/acorn");
const walk = require("internal/deps/acorn/acorn-walk/dist/walk");

/** @param {string} kind @param {unknown} value */
function send(kind, value) {
  const json = JSON.stringify(value);
  fs.writeFileSync(MESSAGES_FD, `${kind} ${Buffer.byteLength(json)}\n${json}`);
}

/** Finds a package as a file in the current folder would, or else among the global ones. @param {string} name */
function resolve(name) {
  return require.resolve(name, { paths: [process.cwd(), ...GLOBAL_FOLDERS] });
}

/** @param {string} name */
function requireHere(name) {
  return require(resolve(name));
}

/** @param {string} name @param {ImportCallOptions} [options] */
async function importHere(name, options) {
  if (/^\.{0,2}\//.test(name)) return import(url.pathToFileURL(name).href, options);
  try {
    return await import(name, options);
  } catch (error) {
    if (Object(error).code !== "ERR_MODULE_NOT_FOUND") throw error;
    return import(url.pathToFileURL(resolve(name)).href, options);
  }
}

/** Returns an export that has to exist. @param {Record<string, unknown>} module @param {string} name */
function pick(module, name) {
  const exports = name in module ? module : Object(module.default);
  if (!(name in exports)) throw new SyntaxError(`The module has no export named '${name}'`);
  return exports[name];
}

/** What a rewritten cell knows as $berth. */
const helpers = {
  import: importHere,
  pick,
  /** @param {object} declared @param {string} value */
  name: (declared, value) => Object.defineProperty(declared, "name", { value }),
  cell: () => {},
};

/** @returns {((code: string) => string) | undefined} */
function findTypeStripper() {
  try {
    const { transform } = requireHere("sucrase");
    const options = { transforms: ["typescript"], disableESTransforms: true, keepUnusedImports: true };
    return (code) => transform(code, options).code;
  } catch {
    return Object(modules).stripTypeScriptTypes;
  }
}

/** @param {import("acorn").Pattern | null} pattern @returns {string[]} */
function namesIn(pattern) {
  switch (pattern?.type) {
    case "Identifier":
      return [pattern.name];
    case "ObjectPattern":
      return pattern.properties.flatMap((part) => namesIn(part.type === "Property" ? part.value : part));
    case "ArrayPattern":
      return pattern.elements.flatMap(namesIn);
    case "RestElement":
      return namesIn(pattern.argument);
    case "AssignmentPattern":
      return namesIn(pattern.left);
    default:
      return [];
  }
}

/** Turns a cell into the body of an async function, in which what it declares at its top level is global. */
class Rewrite {
  /** @type {string[]} */ names = [];
  /** @type {Edit[]} */ edits = [];
  prologue = "";

  /** @param {string} code */
  constructor(code) {
    this.code = code;
    const program = acorn.parse(code, {
      ecmaVersion: "latest",
      allowAwaitOutsideFunction: true,
      allowImportExportEverywhere: true,
      allowHashBang: false,
    });
    walk.full(program, (node) => {
      if (node.type === "ImportExpression") this.replace(node.start, node.start + "import".length, "$berth.import");
    });
    for (const statement of program.body) this.declare(statement);
    this.declareNestedVariables(program);
    const last = program.body.findLast((statement) => statement.type !== "EmptyStatement");
    if (last?.type === "ExpressionStatement") {
      // In an array, a promise is a value like any other.
      const end = code[last.end - 1] === ";" ? last.end - 1 : last.end;
      this.replace(last.start, last.start, ";return [(");
      this.replace(end, end, ")]");
    }
  }

  /** Keeps the lines' numbers. @param {number} start @param {number} end @param {string} text */
  replace(start, end, text) {
    this.edits.push({ start, end, text: text + this.code.slice(start, end).replace(/[^\n]/g, "") });
  }

  /** @param {Statement} node */
  declare(node) {
    switch (node.type) {
      case "VariableDeclaration":
        return this.declareVariables(node);
      case "FunctionDeclaration":
        // Under another name it is still hoisted, and its callers find whichever cell has declared it last.
        this.names.push(node.id.name);
        this.replace(node.id.start, node.id.start, "$berth_");
        this.prologue += `${node.id.name} = $berth.name($berth_${node.id.name}, "${node.id.name}");`;
        return;
      case "ClassDeclaration":
        this.names.push(node.id.name);
        this.replace(node.start, node.start, `;${node.id.name} = `);
        return this.replace(node.end, node.end, ";");
      case "ImportDeclaration":
        return this.declareImports(node);
      case "ExportNamedDeclaration":
        this.replace(node.start, node.declaration?.start ?? node.end, ";");
        if (node.declaration) this.declare(node.declaration);
    }
  }

  /** @param {import("acorn").VariableDeclaration} node */
  declareVariables(node) {
    this.replace(node.start, node.start + node.kind.length, ";void (");
    for (const { id, init, end } of node.declarations) {
      this.names.push(...namesIn(id));
      if (!init && node.kind !== "var") this.replace(end, end, " = undefined");
    }
    const end = this.code[node.end - 1] === ";" ? node.end - 1 : node.end;
    this.replace(end, end, ");");
  }

  /** A var in a loop or a block belongs to the top level too. @param {import("acorn").Program} program */
  declareNestedVariables(program) {
    walk.ancestor(program, {
      VariableDeclaration: (node, ancestors) => {
        const parent = ancestors.at(-2);
        const isLocal = ancestors.some(({ type }) => /Function|StaticBlock/.test(type));
        if (node.kind !== "var" || isLocal || parent === program || parent?.type === "ExportNamedDeclaration") return;
        this.names.push(...node.declarations.flatMap(({ id }) => namesIn(id)));
        const isTarget = Object(parent).left === node; // of a for-in or a for-of
        this.replace(node.start, node.start + "var".length, isTarget ? "" : "0,");
      },
    });
  }

  /** @param {import("acorn").ImportDeclaration} node */
  declareImports(node) {
    const isJSON = String(node.source.value).endsWith(".json");
    const options = isJSON ? `, { with: { type: "json" } }` : "";
    let text = `;{ const $module = await $berth.import(${node.source.raw}${options});`;
    for (const specifier of node.specifiers) {
      let value = specifier.type === "ImportDefaultSpecifier" ? "$module.default" : "$module";
      if (specifier.type === "ImportSpecifier") {
        const { imported } = specifier;
        value = `$berth.pick($module, ${imported.type === "Identifier" ? `"${imported.name}"` : imported.raw})`;
      }
      this.names.push(specifier.local.name);
      text += `${specifier.local.name} = ${value};`;
    }
    this.replace(node.start, node.end, `${text} }`);
  }

  script() {
    let body = "";
    let at = 0;
    // At one place, insertions come first, and in the order in which they were made.
    for (const { start, end, text } of this.edits.sort((a, b) => a.start - b.start || a.end - b.end)) {
      body += this.code.slice(at, start) + text;
      at = end;
    }
    return `(async () => {${this.prologue}\n${body}${this.code.slice(at)}\n})`;
  }
}

/** Makes a plain global variable of a name, also of one that Node offers through a getter. @param {string} name */
function declareGlobal(name) {
  const old = Object.getOwnPropertyDescriptor(globalThis, name);
  if (old && (old.writable || !old.configurable)) return;
  Object.defineProperty(globalThis, name, { value: old?.get?.call(globalThis), writable: true, configurable: true });
}

/** @param {unknown} value */
function resultOf(value) {
  /** @type {Record<string, unknown>} */
  const result = { "text/plain": util.inspect(value, { depth: 4, maxStringLength: null }), main: true };
  if (Array.isArray(value) || Object(value).constructor === Object) {
    try {
      const json = JSON.stringify(value);
      if (json.length <= MAX_JSON_CHARACTERS) result["application/json"] = JSON.parse(json);
    } catch {
      // It has a cycle or a BigInt, and is shown as text alone.
    }
  }
  return result;
}

/** Keeps far more of each end than the host does, which must see a secret whole to mask it. @param {unknown} value */
function shorten(value, end = ERROR_END_CHARACTERS) {
  const text = String(value);
  return text.length <= 2 * end ? text : text.slice(0, end) + text.slice(-end);
}

/** @param {unknown} thrown */
function errorOf(thrown) {
  if (!util.types.isNativeError(thrown) && !(thrown instanceof Error)) {
    const text = typeof thrown === "string" ? thrown : util.inspect(thrown);
    return { name: "Error", value: shorten(text, VALUE_END_CHARACTERS), traceback: "" };
  }
  const isOurs = (/** @type {string} */ line) =>
    /^\s+at .*(\[eval\]|evalmachine|node:internal|node:vm|acorn|new Promise)/.test(line);
  const stack = String(thrown.stack).split("\n");
  const traceback = stack.filter((line) => !isOurs(line)).join("\n");
  const value = shorten(thrown.message, VALUE_END_CHARACTERS);
  return { name: shorten(thrown.name), value, traceback: shorten(traceback) };
}

/** Returns what they were before. @param {Variables} values */
function setVariables(values) {
  /** @type {Variables} */
  const before = {};
  for (const [name, value] of Object.entries(values)) {
    before[name] = process.env[name];
    if (typeof value === "string") process.env[name] = value;
    else delete process.env[name];
  }
  return before;
}

/**
 * Makes a stream keep no state. An interrupt in the middle of Node's own write would leave it silent for good.
 * @param {NodeJS.WriteStream & {fd: number}} stream
 */
function writeDirectly(stream) {
  Object(stream)._handle?.setBlocking(true);
  stream.setMaxListeners(0); // an interrupted console.log leaves one behind
  Object(stream).write = (/** @type {any} */ chunk, /** @type {any} */ encoding, callback = encoding) => {
    const data = typeof chunk === "string" ? Buffer.from(chunk, encoding) : chunk;
    if (!util.types.isUint8Array(data)) throw new TypeError("Only a string or bytes can be written");
    for (let written = 0; written < data.length; ) {
      try {
        written += fs.writeSync(stream.fd, data, written);
      } catch (error) {
        if (Object(error).code !== "EAGAIN") throw error; // a child that shares the pipe can make it non-blocking
      }
    }
    if (typeof callback === "function") process.nextTick(callback, null);
    return true;
  };
}

/** Fails the cell that waits, if one does. @type {(error: Error) => void} */
let abandon = () => {};

/** @param {string} code @param {number} count @returns {Promise<unknown[] | undefined>} */
function evaluate(code, count) {
  const rewrite = new Rewrite(code);
  const cell = vm.runInThisContext(rewrite.script(), { filename: `cell-${count}`, lineOffset: -1 });
  rewrite.names.forEach(declareGlobal);
  return new Promise((resolve, reject) => {
    abandon = reject;
    helpers.cell = cell; // only what a script calls can be stopped while it computes
    vm.runInThisContext("$berth.cell()", { breakOnSigint: true, displayErrors: false }).then(resolve, reject);
  });
}

/** @param {Request} request @param {(code: string) => string} toJavaScript */
async function run(request, toJavaScript) {
  setVariables(request.env);
  const before = setVariables(request.own_env ?? {});
  let error = null;
  try {
    const [value] = (await evaluate(toJavaScript(request.code), request.count)) ?? [];
    if (value !== undefined) send("result", resultOf(value));
  } catch (thrown) {
    error = errorOf(thrown);
  }
  await timers.setImmediate(); // for what its promises still print
  setVariables(before);
  send("end", error);
}

async function main() {
  fs.closeSync(SOURCE_FD);
  const toJavaScript = process.argv.at(-1)?.endsWith("typescript") ? findTypeStripper() : String;
  if (!toJavaScript) {
    send("unavailable", "TypeScript cells need sucrase; install it with `npm install --global sucrase`");
    return;
  }
  process.execArgv = []; // or a forked child would be a kernel too
  [process.stdout, process.stderr].forEach(writeDirectly);
  Object.defineProperty(globalThis, "$berth", { value: helpers });
  Object.assign(globalThis, { require: Object.assign(requireHere, { resolve, cache: require.cache }) });
  process.on("SIGINT", () => abandon(new Error("The cell was interrupted")));
  process.on("uncaughtException", (thrown) => {
    const { value, traceback } = errorOf(thrown);
    process.stderr.write(`Uncaught ${traceback || value}\n`);
  });
  send("ready", null);
  for await (const line of readline.createInterface(new net.Socket({ fd: REQUESTS_FD, writable: false }))) {
    await run(JSON.parse(line), toJavaScript);
  }
}

void main();
