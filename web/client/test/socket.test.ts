import { expect, test, vi } from "vitest";
import { dial, Peer, read, redialled, settle } from "./peer.js";

const browser = vi.hoisted(() => {
  const events = new EventTarget();
  const navigator = { onLine: true };
  vi.stubGlobal("navigator", navigator);
  vi.stubGlobal("addEventListener", events.addEventListener.bind(events));
  vi.stubGlobal("removeEventListener", events.removeEventListener.bind(events));
  return {
    setOnline(online: boolean) {
      navigator.onLine = online;
      events.dispatchEvent(new Event(online ? "online" : "offline"));
    },
  };
});

const inMinutes = (minutes: number) => new Date(Date.now() + minutes * 60_000).toISOString();

async function waitAfterCut(peer: Peer, code?: number, reason?: string): Promise<number> {
  const before = Date.now();
  peer.cut(code, reason);
  await redialled();
  return Date.now() - before;
}

test("the token travels as a subprotocol, without the spaces around it", async () => {
  const [, peer] = await dial({ token: "\uFEFF a.b.c\r\n" });
  expect(peer.url).toBe("ws://127.0.0.1:7681/v1/sessions/s_1/socket");
  expect(peer.protocols).toEqual(["berth.v1", "berth.token.a.b.c"]);
});

test.each([1001, 1006, 1011, 4408, 4502, 4503])("close code %i reconnects", async (code) => {
  const [socket, peer] = await dial();
  peer.hello().cut(code);
  expect(socket.state).toBe("reconnecting");
  (await redialled()).hello();
  expect([socket.state, socket.error]).toEqual(["open", undefined]);
});

test.each([
  [1000, "closed"],
  [1009, "too_large"],
  [4400, "invalid_request"],
  [4401, "token_invalid"],
  [4402, "token_revoked"],
  [4403, "forbidden"],
  [4404, "session_not_found"],
  [4410, "session_deleted"],
  [4500, "session_crashed"],
  [4501, "connection_failed"],
])("close code %i is final", async (code, error) => {
  const [socket, peer] = await dial();
  const seen = read(socket.attach("main"));
  peer.hello().cut(code);
  await settle();
  expect([socket.state, socket.error?.code, vi.getTimerCount()]).toEqual(["closed", error, 0]);
  expect(seen.ending).toBe(socket.error);
});

test("a close carries the problem that announced it", async () => {
  const [socket, peer] = await dial();
  peer.refuse("snapshot_damaged");
  peer.cut(4501, "snapshot_damaged");
  expect(socket.error).toMatchObject({ code: "snapshot_damaged", message: "because of snapshot_damaged" });
});

test("back-off doubles to a ceiling, has jitter, and starts afresh after a steady connection", async () => {
  const random = vi.spyOn(Math, "random").mockReturnValue(0);
  await dial();
  const waits = [];
  for (let i = 0; i < 8; i++) waits.push(await waitAfterCut(Peer.all[i].hello()));
  expect(waits).toEqual([250, 500, 1000, 2000, 4000, 8000, 10_000, 10_000]);

  random.mockReturnValue(0.8);
  const steady = Peer.all[8].hello();
  await vi.advanceTimersByTimeAsync(5000);
  expect(await waitAfterCut(steady)).toBe(150);
});

test("back-off honours retry_after", async () => {
  const [, peer] = await dial();
  peer.refuse("no_capacity", {}, { retry_after: 7 });
  expect(await waitAfterCut(peer, 4502, "no_capacity")).toBeGreaterThan(7000);
});

test("silence for 2.5 heartbeats reconnects, and any frame defers that", async () => {
  const [socket, peer] = await dial();
  peer.hello({ heartbeat: "1m20s" });
  await vi.advanceTimersByTimeAsync(199_999);
  peer.say({ type: "heartbeat" });
  await vi.advanceTimersByTimeAsync(199_999);
  expect(socket.state).toBe("open");
  await vi.advanceTimersByTimeAsync(1);
  expect([socket.state, socket.error?.code, peer.closedByClient]).toEqual(["reconnecting", "heartbeat_timeout", true]);
});

test("a server that never greets is given up on", async () => {
  const [, peer] = await dial();
  await redialled();
  expect(peer.closedByClient).toBe(true);
});

test("offline is shown, attempts go on, and online dials at once", async () => {
  const [socket, peer] = await dial();
  peer.hello();
  browser.setOnline(false);
  (await redialled()).cut();
  expect(socket.state).toBe("offline");
  browser.setOnline(true);
  await settle();
  Peer.all[2].hello();
  expect(socket.state).toBe("open");
});

test("online checks that an open socket survived the change of network", async () => {
  const [socket, peer] = await dial();
  peer.hello();
  browser.setOnline(true);
  expect(peer.heard()).toEqual([{ type: "ping" }]);
  await vi.advanceTimersByTimeAsync(5000);
  expect(socket.state).toBe("reconnecting");
});

test("the token is renewed on the open socket, and again if that fails", async () => {
  const tokenProvider = vi.fn().mockRejectedValueOnce(new Error("back end is down")).mockResolvedValue("second");
  const [, peer] = await dial({ tokenProvider });
  peer.hello({ heartbeat: "1h", expires_at: inMinutes(10) });
  await vi.advanceTimersByTimeAsync(9 * 60_000);
  expect([tokenProvider.mock.calls.length, peer.heard()]).toEqual([1, []]);
  await vi.advanceTimersByTimeAsync(30_000);
  expect(peer.heard()).toEqual([{ type: "token", token: "second" }]);
  peer.say({ type: "renewed", expires_at: inMinutes(60) });
  await vi.advanceTimersByTimeAsync(58 * 60_000);
  expect(peer.heard()).toEqual([]);
});

test("a lapsed token is replaced, but a fresh one that is refused is final", async () => {
  const [socket, first] = await dial({ tokenProvider: () => "second" });
  first.hello().cut(4401, "token_expired");
  const second = await redialled();
  expect(second.protocols[1]).toBe("berth.token.second");
  second.hello().cut(4401, "token_expired");
  (await redialled()).cut(4401, "token_invalid");
  expect([socket.state, socket.error?.needsToken]).toEqual(["closed", true]);
});

test("unknown frames are ignored, and a malformed one is final", async () => {
  const [socket, peer] = await dial();
  const seen = read(socket.attach("main"));
  peer.hello().say({ type: "weather", channel: 1 });
  peer.sayRaw(new Uint8Array(13).fill(9).buffer);
  await settle();
  expect([socket.state, seen.events]).toEqual(["open", []]);
  peer.sayRaw("{");
  expect([socket.state, socket.error?.code]).toEqual(["closed", "invalid_frame"]);
});

test("close leaves no timer and no listener", async () => {
  const [socket, peer] = await dial({ tokenProvider: () => "second" });
  const seen = read(socket.attach("main"));
  peer.hello({ expires_at: inMinutes(10) });
  socket.close();
  browser.setOnline(true);
  await settle();
  expect([seen.ending, peer.closedByClient, vi.getTimerCount(), Peer.all.length]).toEqual(["done", true, 0, 1]);
});
