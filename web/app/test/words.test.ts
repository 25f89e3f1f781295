import { expect, test } from "vitest";
import type { Session } from "../../client/index.js";
import { allowEntry, describeBedtime, describeBytes, describeState, splitList } from "../words.js";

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
])("%j is %j", (session, state, bedtime) => {
  expect([describeState(session as Session), describeBedtime(session as Session, 0)]).toEqual([state, bedtime]);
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
