import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { decodeFrame, encodeFrame, type ServerFrame } from "../frames.js";

interface Golden {
  name: string;
  direction: "client" | "server";
  expect: string;
  text?: string;
  hex?: string;
  frame?: { data_hex?: string };
}

const file = new URL("../../../protocol/golden/frames.json", import.meta.url);
const golden: Golden[] = JSON.parse(readFileSync(file, "utf8"));

const fromHex = (hex: string) => new Uint8Array(Buffer.from(hex, "hex"));
const message = (example: Golden) => example.text ?? fromHex(example.hex ?? "");

function frame(example: Golden): ServerFrame {
  const { data_hex, ...fields } = example.frame ?? {};
  return (data_hex === undefined ? fields : { ...fields, data: fromHex(data_hex) }) as ServerFrame;
}

const checks: Record<string, (example: Golden) => void> = {
  roundtrip(example) {
    expect(decodeFrame(message(example))).toEqual(frame(example));
    expect(encodeFrame(frame(example))).toEqual(message(example));
  },
  decode(example) {
    expect(decodeFrame(message(example))).toMatchObject(frame(example));
  },
  unknown(example) {
    expect(decodeFrame(message(example))?.type).toBe(example.text && JSON.parse(example.text).type);
  },
  malformed(example) {
    expect(() => decodeFrame(message(example))).toThrow(expect.objectContaining({ code: "invalid_frame" }));
  },
};

// A client never reads a client's frames, so it only has to write those correctly.
const examples = golden.filter((example) => example.direction === "server" || example.expect === "roundtrip");

test.each(examples)("golden frame $name", (example) => checks[example.expect](example));
