// What the SDK builds on a WebSocket: the addon, watches and ports.

import xterm from "@xterm/headless";
import { expect, test, vi } from "vitest";
import { BerthAddon } from "../index.js";
import { bytes, Peer, settle } from "./peer.js";
import { all, answering } from "./server.js";

async function dialled(): Promise<Peer> {
  await settle();
  return Peer.all[0];
}

test("the addon starts a shell, and sends only the sizes that the page chose", async () => {
  const terminal = new xterm.Terminal({ cols: 50, rows: 10 });
  terminal.loadAddon(new BerthAddon(answering([], { WebSocket: Peer }).session));
  const peer = (await dialled()).hello();
  expect(peer.heard()).toMatchObject([{ type: "start", request: { id: "main", pty: { cols: 50, rows: 10 } } }]);
  peer.say({ type: "size", channel: 1, size: { cols: 20, rows: 5 } });
  await settle();
  expect(terminal.cols).toBe(20);
  terminal.resize(30, 6);
  terminal.input("a");
  expect(peer.heard()).toMatchObject([
    { type: "resize", size: { cols: 30, rows: 6 } },
    { type: "input", data: bytes("a") },
  ]);
  terminal.dispose();
  expect(peer.closedByClient).toBe(true);
});

test("a watch reports changes and gaps, and leaving it kills its process", async () => {
  const { session, requests } = answering([], { WebSocket: Peer });
  const starting = session.watch("src");
  const peer = (await dialled()).hello();
  peer.stdout(0, '{"op":"ready","path":"/"}\n{"op":"wri');
  peer.say({ type: "gap", channel: 1, stream: "stdout", offset: 90, missed: 50 });
  peer.stdout(90, 'torn"}\n{"op":"create","path":"/a"}\n');
  const changes: string[] = [];
  for await (const { op } of await starting) if (changes.push(op) === 2) break;
  expect(changes).toEqual(["overflow", "create"]);
  expect([peer.closedByClient, requests[0].url]).toEqual([true, expect.stringMatching(/\/kill$/)]);
});

async function port(tokenProvider?: () => string) {
  const opening = answering([], { WebSocket: Peer, tokenProvider }).session.openPort(80);
  const peer = await dialled();
  peer.dispatchEvent(new Event("open"));
  return { peer, ...(await opening) };
}

test("a port carries bytes and half closes both ways", async () => {
  const { peer, readable, writable } = await port();
  const send = vi.spyOn(peer, "send").mockReturnValue();
  const writer = writable.getWriter();
  await Promise.all([writer.write(bytes("")), writer.write(bytes("ping")), writer.close()]);
  expect(send.mock.calls).toEqual([[bytes("ping")], [bytes("")]]);
  for (const message of ["", bytes("pong").buffer, new ArrayBuffer(0)]) peer.sayRaw(message);
  expect(await all(readable)).toEqual([bytes("pong")]);
  expect(peer.url).toBe("ws://127.0.0.1:7681/v1/sessions/s_1/ports/80");
});

test("a port is opened with a new token, since the last may have lapsed", async () => {
  const { peer } = await port(() => "second");
  expect(peer.protocols).toEqual(["berth.port", "berth.token.second"]);
});

test.each([
  ["port_closed", (peer: Peer) => peer.cut(4502, "port_closed")],
  ["limit_exceeded", (peer: Peer) => peer.sayRaw(new ArrayBuffer(17 << 20))],
])("a port ends with %s", async (code, act) => {
  const { peer, readable } = await port();
  act(peer);
  await expect(all(readable)).rejects.toMatchObject({ code });
});
