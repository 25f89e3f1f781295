import { expect, test } from "vitest";
import { bytes, command, dial, read, redialled, settle, shell, size } from "./peer.js";

const KiB = 1024;

test("output resumes at the last byte, even inside a character", async () => {
  const [socket, first] = await dial();
  const seen = read(socket.start({ id: "main", pty: size }, { screen: true, size }));
  const [start] = first.hello().heard();
  first.say({ type: "attached", channel: 1, process: shell });
  first.say({ type: "screen", channel: 1, offset: 100, data: bytes("\x1bc") });
  first.stdout(100, bytes("€").subarray(0, 2));
  first.cut();

  const second = (await redialled()).hello();
  const from = { generation: 1, stdout: 102, stderr: 0 };
  expect(start.passive).toBe(false);
  expect(second.heard()).toMatchObject([
    { type: "attach", channel: 1, id: "main", from, writer: start.writer, passive: true },
  ]);
  first.stdout(102, "from a dead socket");
  second.stdout(102, bytes("€").subarray(2));
  second.say({ type: "exit", channel: 1, process: { ...shell, status: "exited", exit_code: 7 } });
  await settle();
  expect(seen.output).toEqual([...bytes("€")]);
  expect(seen.events.at(-1)).toMatchObject({ type: "exit", process: { exit_code: 7 } });
  expect(seen.ending).toBe("done");
});

test("a start that was never answered is sent again with its id and generation", async () => {
  const [socket, first] = await dial();
  const { id } = socket.start({ command: "echo x >> once" });
  const sent = first.hello({}, 3).heard();
  expect(sent).toMatchObject([{ type: "start", request: { id, generation: 3 } }]);
  first.cut();
  expect((await redialled()).hello({}, 3).heard()).toEqual(sent);
});

test.each([
  ["at the start", []],
  [
    "after a gap",
    [
      { type: "screen", channel: 1, offset: 0, data: bytes("\x1bc") },
      { type: "gap", channel: 1, stream: "stdout", offset: 900, missed: 900 },
    ],
  ],
])("a screen that is still due %s is asked for again", async (_, frames) => {
  const [socket, first] = await dial();
  socket.attach("main", { screen: true });
  first.hello().say({ type: "attached", channel: 1, process: shell });
  for (const frame of frames) first.say(frame);
  first.cut();
  const [attach] = (await redialled()).hello().heard();
  expect(attach).toMatchObject({ type: "attach", screen: true });
  expect(attach).not.toHaveProperty("from");
});

test("a command reports a gap and resumes after it", async () => {
  const [socket, first] = await dial();
  const seen = read(socket.attach("build", { screen: true }));
  first.hello().say({ type: "attached", channel: 1, process: command });
  first.say({ type: "gap", channel: 1, stream: "stderr", offset: 50, missed: 50 });
  first.cut();
  expect((await redialled()).hello().heard()).toMatchObject([{ from: { stdout: 0, stderr: 50 } }]);
  expect(seen.events).toContainEqual({ type: "gap", stream: "stderr", missed: 50 });
});

test("unacknowledged input is sent again at its offsets, then close_input", async () => {
  const [socket, first] = await dial();
  const attachment = socket.start({ id: "build", command: "sort", stdin: true });
  first.hello().say({ type: "attached", channel: 1, process: command });
  attachment.write("one\ntwo\n");
  first.say({ type: "ack", channel: 1, offset: 4 });
  first.cut();
  attachment.write("three\n");
  attachment.closeInput();
  expect((await redialled()).hello().heard().slice(1)).toEqual([
    { type: "input", channel: 1, offset: 4, data: bytes("two\nthree\n") },
    { type: "close_input", channel: 1 },
  ]);
  expect(() => attachment.write("late")).toThrow(expect.objectContaining({ code: "input_closed" }));
});

test("a large paste keeps within the window and arrives once across cuts", async () => {
  const [socket, first] = await dial();
  const attachment = socket.attach("main");
  const paste = Uint8Array.from({ length: 1_200_000 }, (_, i) => i % 251);
  attachment.write(paste.subarray(0, 500_000));
  let peer = first.hello();
  const accepted = Buffer.alloc(paste.length);
  let end = 0;
  let acknowledged = 0;
  for (let round = 1; round < 100 && end < paste.length; round++) {
    if (round === 3) attachment.write(paste.subarray(500_000));
    for (const { type, offset, data } of peer.heard() as { type: string; offset: number; data: Uint8Array }[]) {
      if (type !== "input") continue;
      expect(offset).toBeLessThanOrEqual(end);
      expect(data.length).toBeLessThanOrEqual(64 * KiB);
      expect(offset + data.length - acknowledged).toBeLessThanOrEqual(128 * KiB);
      accepted.set(data, offset);
      end = Math.max(end, offset + data.length);
    }
    if (round % 3 === 0) {
      peer.cut();
      peer = (await redialled()).hello();
      peer.say({ type: "attached", channel: 1, process: shell, offset: (acknowledged = end) });
    } else {
      peer.say({ type: "ack", channel: 1, offset: (acknowledged = end - 1000) });
    }
  }
  expect(accepted.equals(paste)).toBe(true);
});

test("input past the local limit is refused whole", async () => {
  const [socket, peer] = await dial();
  const attachment = socket.attach("main");
  attachment.write("a");
  expect(() => attachment.write(new Uint8Array(16 << 20))).toThrow(expect.objectContaining({ code: "limit_exceeded" }));
  attachment.write("b");
  expect(peer.hello().heard()[1]).toMatchObject({ offset: 0, data: bytes("ab") });
});

test("credit is granted only for what the consumer has finished with, across a cut too", async () => {
  const [socket, first] = await dial();
  const events = socket.attach("build")[Symbol.asyncIterator]();
  expect(first.hello().heard()).toMatchObject([{ credit: 256 * KiB }]);
  for (let i = 0; i < 3; i++) first.stdout(i * 64 * KiB, new Uint8Array(64 * KiB));
  expect((await events.next()).value.data.length).toBe(192 * KiB);
  expect(first.heard()).toEqual([]);
  first.cut();

  const second = (await redialled()).hello();
  expect(second.heard()).toMatchObject([{ credit: 64 * KiB }]);
  void events.next();
  await settle();
  expect(second.heard()).toEqual([{ type: "credit", channel: 1, credit: 192 * KiB }]);
});

test("what costs no credit does not pile up behind a stalled consumer", async () => {
  const [socket, peer] = await dial();
  const attachment = socket.attach("main", { screen: true });
  peer.hello();
  for (let i = 1; i <= 100; i++) {
    peer.say({ type: "gap", channel: 1, stream: "stdout", offset: i * 10, missed: 10 });
    peer.say({ type: "size", channel: 1, size: { cols: 80, rows: i } });
    peer.say({ type: "screen", channel: 1, offset: i * 10, data: bytes(`screen ${i}`) });
  }
  const seen = read(attachment);
  await settle();
  expect(seen.events).toEqual([
    { type: "gap", stream: "stdout", missed: 1000 },
    { type: "size", size: { cols: 80, rows: 100 } },
    { type: "screen", data: bytes("screen 100") },
  ]);
});

test.each([
  ["skips bytes", 5, 1],
  ["exceeds the credit", 0, 257 * KiB],
])("output that %s ends the attachment", async (_, offset, length) => {
  const [socket, peer] = await dial();
  const seen = read(socket.attach("main"));
  peer.hello().stdout(offset, new Uint8Array(length));
  await settle();
  expect(seen).toMatchObject({ output: [], ending: { code: "invalid_frame" } });
  expect(peer.heard().at(-1)).toEqual({ type: "detach", channel: 1 });
});

test("a resize made while cut off is applied on return", async () => {
  const [socket, first] = await dial();
  const attachment = socket.attach("main", { size });
  first.hello().say({ type: "attached", channel: 1, process: shell });
  first.cut();
  attachment.resize({ cols: 200, rows: 50 });
  expect((await redialled()).hello().heard()).toMatchObject([{ size: { cols: 200, rows: 50 }, passive: false }]);
});

test("nothing is resent into a new generation", async () => {
  const [socket, first] = await dial();
  const attachment = socket.start({ id: "main", pty: size });
  const seen = read(attachment);
  first.hello();
  attachment.write("rm -r build\r");
  first.cut();
  const second = (await redialled()).hello({}, 2);
  await settle();
  expect(second.heard()).toEqual([]);
  expect(seen.ending).toMatchObject({ code: "generation_changed" });

  const fresh = read(socket.attach("main"));
  second.say({ type: "session", session: { id: "s_1", state: "running", generation: 3 } });
  await settle();
  expect(fresh.ending).toMatchObject({ code: "generation_changed" });
});

test("a signal is answered, refused, or reported as interrupted and never sent twice", async () => {
  const [socket, first] = await dial();
  const attachment = socket.attach("main");
  first.hello();
  const answers = Promise.allSettled([" sigint", "NOPE", "TERM"].map((name) => attachment.signal(name)));
  first.refuse("no_capacity", { channel: 1 }, { status: 503 });
  first.refuse("invalid_request", { channel: 1, signal: "NOPE" });
  first.say({ type: "signaled", channel: 1, signal: "INT" });
  first.cut();
  expect(await answers).toMatchObject([
    { status: "fulfilled" },
    { reason: { code: "invalid_request" } },
    { reason: { code: "interrupted" } },
  ]);
  expect((await redialled()).hello().heard()).toMatchObject([{ type: "attach" }]);
});

test("an error ends its own channel only, and only if it says so", async () => {
  const [socket, peer] = await dial();
  const build = socket.attach("build");
  const [kept, lost] = [read(build), read(socket.attach("missing"))];
  peer.hello().refuse("process_not_found", { channel: 2, closed: true });
  peer.refuse("input_closed", { channel: 1 });
  peer.stdout(0, "ok");
  await settle();
  expect(lost.ending).toMatchObject({ code: "process_not_found", message: "because of process_not_found" });
  expect(kept.events).toMatchObject([{ type: "problem", error: { code: "input_closed" } }, { type: "stdout" }]);
  expect([kept.ending, build.writable]).toEqual([undefined, false]);
});

test("a watcher sends neither input nor sizes", async () => {
  const [socket, peer] = await dial();
  const attachment = socket.attach("main", { screen: true, size });
  peer.hello({ read_only: true });
  attachment.resize({ cols: 100, rows: 30 });
  expect(() => attachment.write("x")).toThrow(expect.objectContaining({ code: "forbidden" }));
  expect(peer.heard()).toEqual([{ type: "attach", channel: 1, id: "main", screen: true, credit: 256 * KiB }]);
});

test("channels count up, and the attachment after 256 waits for one", async () => {
  const [socket, peer] = await dial();
  peer.hello();
  const attachments = Array.from({ length: 256 }, () => socket.attach("main"));
  socket.attach("next");
  expect(peer.heard()).toHaveLength(256);
  attachments[0].detach();
  expect(peer.heard().slice(-2)).toMatchObject([
    { type: "detach", channel: 1 },
    { type: "attach", channel: 257, id: "next" },
  ]);
});
