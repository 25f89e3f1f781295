import { expect, test } from "vitest";
import type { AuditEvent, Session } from "../../client/index.js";
import {
  allowEntry,
  describeBedtime,
  describeBytes,
  describeEvent,
  describeReason,
  describeState,
  describeUnstored,
  inTrouble,
  splitList,
} from "../words.js";

const until = (seconds: number) => new Date(seconds * 1000).toISOString();

test.each([
  [{ state: "running", awake_for: [{ kind: "no_idle_timeout" }] }, "Set never to sleep", ""],
  [{ state: "running", awake_for: [{ kind: "command" }, { kind: "activity", until: until(9) }] }, "Awake for a command", ""],
  [
    { state: "running", awake_for: [{ kind: "job", process: "main", until: until(900) }, { kind: "activity", until: until(9) }] },
    "Awake for a job in main",
    "sleeps in 15 min",
  ],
  [{ state: "paused", stored_bytes: 3 << 20 }, "Asleep, 3 MiB stored", ""],
  [{ state: "running", reason: "store_failed", awake_for: [{ kind: "no_idle_timeout" }] }, "Not being stored", ""],
  [{ state: "running", reason: "host_disk_full" }, "Waiting for disk space", ""],
  [{ state: "pausing", reason: "restarted" }, "Restarting", ""],
])("%j is %j", (session, state, bedtime) => {
  expect([describeState(session as Session), describeBedtime(session as Session, 0)]).toEqual([state, bedtime]);
});

test.each([
  [{ state: "running", reason: "store_failed", detail: "no bucket" }, "Running, but not being stored: no bucket", true],
  [{ state: "running", reason: "host_disk_full" }, "Standing still until there is room on its host's disk.", true],
  [{ state: "running", reason: "restarted" }, "Restarted from its files.", false],
  [{ state: "paused", reason: "restarted" }, "", false],
  [{ state: "running", reason: "woken" }, "", false],
])("the reason of %j reads %j", (session, sentence, trouble) => {
  expect([describeReason(session as Session), inTrouble(session as Session)]).toEqual([sentence, trouble]);
});

test.each([
  [{ stored_at: until(0) }, ""],
  [{ stored_at: until(0), unstored_since: until(100) }, "last stored 2 min ago"],
  [{ stored_at: until(500), unstored_since: until(500) }, "last stored 0 s ago"],
  [{ unstored_since: until(100) }, "not stored yet"],
])("the stored state of %j reads %j", (session, age) => {
  expect(describeUnstored(session as Session, 120_000)).toBe(age);
});

test.each([
  ["paused", "restarted", "Stopped to restart"],
  ["running", "restarted", "Restarted"],
  ["running", "restored", "Restored after a crash"],
  ["running", "woken", "Woke"],
])("the event of being %s and %s reads %j", (state, reason, what) => {
  expect(describeEvent({ kind: "session.state", state, reason } as AuditEvent)[0]).toBe(what);
});

test("bytes", () => {
  expect([0, 1, 1023, 1024, 5.5 * 2 ** 30].map(describeBytes)).toEqual(["0 bytes", "1 byte", "1023 bytes", "1 KiB", "5.5 GiB"]);
});

test("a pasted list reads like a clean one", () => {
  expect(splitList("\ufeffa.test \r\n\r\nb.test:8443, a.test")).toEqual(["a.test", "b.test:8443"]);
});

test("a refusal is offered for allowing only if it names one host", () => {
  const hosts = ["a.test", "a.test:8443", "[2001:db8::1]:443"];
  expect([...hosts, "*", "*.test", "0.0.0.0/0", "a.test b.test", "npm:8", "pypi:requests 2.0"].filter(allowEntry)).toEqual(hosts);
});
