import { expect, test } from "vitest";
import { BerthError, type Process } from "../../client/index.js";
import { boundSession } from "../address.js";
import { chooseTerminal, failureStatus, unusedTerminalName } from "../rules.js";

const terminal = (id: string, status = "running") => ({ id, status, pty: { cols: 80, rows: 24 } }) as Process;
const command = (id: string) => ({ id, status: "running" }) as Process;

test.each([
  ["a new session starts main", [], false, "main"],
  ["a running main is kept", [terminal("other"), terminal("main")], false, "main"],
  ["an ended main gives way", [terminal("main", "exited"), command("build"), terminal("other")], false, "other"],
  ["an ended main is shown if alone", [terminal("main", "exited")], false, "main"],
  ["a command named main is no terminal", [command("main")], false, "shell-2"],
  ["a watcher takes what runs", [terminal("other")], true, "other"],
  ["a watcher starts nothing", [], true, undefined],
])("%s", (_, processes, readOnly, chosen) => {
  expect(chooseTerminal(processes, "main", readOnly)).toBe(chosen);
});

test("a new terminal never takes the name of an ended one", () => {
  expect(unusedTerminalName([terminal("shell-2", "exited"), command("shell-3")])).toBe("shell-4");
});

test.each([
  ["token_expired", "signed out"],
  ["token_revoked", "signed out"],
  ["session_crashed", "crashed"],
  ["session_deleted", "deleted"],
  ["snapshot_damaged", "offline"],
])("%s shows as %s", (code, status) => {
  expect(failureStatus(new BerthError(code, ""))).toBe(status);
});

test("the session is read from a bound token, and from nothing else", () => {
  const token = (claims: unknown) => `h.${Buffer.from(JSON.stringify(claims)).toString("base64url")}.s`;
  expect(boundSession(token({ sub: "é???>>>", session: "s_1" }))).toBe("s_1");
  for (const other of [token({}), token({ session: 7 }), token(null), "junk", ""]) {
    expect(boundSession(other)).toBeUndefined();
  }
});
