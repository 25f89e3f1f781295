import xterm from "@xterm/headless";
import { expect, test, vi } from "vitest";
import { bindTerminal } from "../index.js";
import { bytes, dial, shell } from "./peer.js";

test("sizes, screens and output reach a real emulator in order", async () => {
  const [socket, peer] = await dial();
  const terminal = new xterm.Terminal({ allowProposedApi: true });
  const done = bindTerminal(socket.attach("main", { screen: true }), terminal);
  peer.hello().say({ type: "size", channel: 1, size: { cols: 10, rows: 5 } });
  peer.say({ type: "screen", channel: 1, offset: 0, data: bytes("\x1bc\x1b[999Ca\r\n\x1b[9") });
  peer.stdout(0, "99Cb\r\n");
  peer.say({ type: "size", channel: 1, size: { cols: 20, rows: 5 } });
  peer.stdout(6, "\x1b[999Cc");
  peer.say({ type: "exit", channel: 1, process: shell });
  await vi.advanceTimersByTimeAsync(1000);
  await done;
  const lines = [0, 1, 2].map((row) => terminal.buffer.active.getLine(row)?.translateToString(true));
  expect(lines).toEqual(["a".padStart(10), "b".padStart(10), "c".padStart(20)]);
});

const text = bytes("é—€😀\u{20000}!");

test.each([...text.keys()])(
  "characters survive a repaint that ends after %i bytes, and output byte by byte",
  async (cut) => {
    const [socket, peer] = await dial();
    const terminal = new xterm.Terminal({ allowProposedApi: true });
    const done = bindTerminal(socket.attach("main", { screen: true }), terminal);
    peer.hello().stdout(0, Uint8Array.of(0xe2, 0x80));
    peer.say({
      type: "screen",
      channel: 1,
      offset: cut,
      data: Uint8Array.of(...bytes("\x1bc"), ...text.slice(0, cut)),
    });
    for (let at = cut; at < text.length; at++) {
      await vi.advanceTimersByTimeAsync(100);
      peer.stdout(at, text.slice(at, at + 1));
    }
    peer.say({ type: "exit", channel: 1, process: shell });
    await vi.advanceTimersByTimeAsync(100);
    await done;
    expect(terminal.buffer.active.getLine(0)?.translateToString(true)).toBe("é—€😀\u{20000}!");
  },
);

test("text is sent as UTF-8 and binary as it is, until the attachment ends", async () => {
  const [socket, peer] = await dial();
  const listeners = new Map<string, (data: string) => void>();
  const on = (name: string) => (listener: (data: string) => void) => {
    listeners.set(name, listener);
    return { dispose: () => void listeners.delete(name) };
  };
  const attachment = socket.attach("main");
  const onEvent = vi.fn();
  const terminal = { write: vi.fn(), resize: vi.fn(), onData: on("data"), onBinary: on("binary") };
  const done = bindTerminal(attachment, terminal, onEvent);
  peer.hello().heard();
  listeners.get("data")?.("é");
  listeners.get("binary")?.("é");
  listeners.get("data")?.("x".repeat(17 << 20));
  expect(peer.heard().map((frame) => frame.data)).toEqual([Uint8Array.of(0xc3, 0xa9), Uint8Array.of(0xe9)]);
  expect(onEvent.mock.calls).toMatchObject([[{ type: "problem", error: { code: "limit_exceeded" } }]]);
  attachment.detach();
  await done;
  expect(listeners.size).toBe(0);
});
