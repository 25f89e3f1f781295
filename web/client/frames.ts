// The frames of berth.v1, as docs/reference/protocol.md specifies them. An absent number is 0.

import { BerthError } from "./errors.js";
import type { Problem, Process, ProcessRequest, Session, Size, Stream } from "./types.js";

export interface DataFrame {
  type: "stdout" | "stderr" | "input" | "screen";
  channel: number;
  offset: number;
  data: Uint8Array;
}

export interface ChannelOptions {
  channel: number;
  credit?: number;
  from?: { generation?: number; stdout: number; stderr: number };
  screen?: boolean;
  writer?: string;
  size?: Size;
  passive?: boolean;
}

export type ClientFrame =
  | DataFrame
  | ({ type: "start"; request: ProcessRequest } & ChannelOptions)
  | ({ type: "attach"; id: string } & ChannelOptions)
  | { type: "close_input" | "detach"; channel: number }
  | { type: "credit"; channel: number; credit: number }
  | { type: "resize"; channel: number; size: Size }
  | { type: "signal"; channel: number; signal: string }
  | { type: "token"; token: string }
  | { type: "ping" };

export type ChannelFrame =
  | DataFrame
  | { type: "attached"; channel: number; process: Process; offset?: number }
  | { type: "size"; channel: number; size: Size }
  | { type: "gap"; channel: number; stream: Stream; offset?: number; missed?: number }
  | { type: "ack"; channel: number; offset?: number }
  | { type: "signaled"; channel: number; signal: string }
  | { type: "exit"; channel: number; process: Process }
  | { type: "error"; channel?: number; problem: Problem; closed?: boolean; signal?: string };

export type ServerFrame =
  | ChannelFrame
  | { type: "hello"; session: Session; heartbeat?: string; expires_at?: string; read_only?: boolean }
  | { type: "session"; session: Session }
  | { type: "renewed"; expires_at?: string }
  | { type: "heartbeat" };

const headerBytes = 13;
const dataKinds: readonly DataFrame["type"][] = ["stdout", "stderr", "input", "screen"];

/** The object that each of these frames cannot do without. */
const requiredField = new Map([
  ["hello", "session"],
  ["session", "session"],
  ["attached", "process"],
  ["exit", "process"],
  ["size", "size"],
  ["error", "problem"],
]);

export function encodeFrame(frame: ClientFrame | ServerFrame): string | Uint8Array<ArrayBuffer> {
  if (!("data" in frame)) return JSON.stringify(frame);
  const message = new Uint8Array(headerBytes + frame.data.length);
  const header = new DataView(message.buffer);
  header.setUint8(0, dataKinds.indexOf(frame.type) + 1);
  header.setUint32(1, frame.channel);
  header.setBigUint64(5, BigInt(frame.offset));
  message.set(frame.data, headerBytes);
  return message;
}

/**
 * Reads one WebSocket message, or throws "invalid_frame". So that the protocol can grow, a binary
 * frame of an unknown kind gives undefined, and a text frame of an unknown type is returned as it is.
 */
export function decodeFrame(message: string | Uint8Array): ServerFrame | undefined {
  return typeof message === "string" ? decodeText(message) : decodeData(message);
}

function decodeText(message: string): ServerFrame {
  let frame: Record<string, unknown> | null;
  try {
    frame = JSON.parse(message) as Record<string, unknown> | null;
  } catch {
    throw invalid("a text frame is one JSON object");
  }
  const type = frame?.type;
  if (typeof type !== "string" || type === "") throw invalid('a text frame needs a "type"');
  if (dataKinds.some((kind) => kind === type)) throw invalid(`${type} travels in a binary frame`);
  const field = requiredField.get(type);
  if (field && !(frame?.[field] instanceof Object)) throw invalid(`a ${type} frame needs a "${field}"`);
  return frame as ServerFrame;
}

function decodeData(message: Uint8Array): DataFrame | undefined {
  if (message.length < headerBytes) throw invalid(`a binary frame has a header of ${headerBytes} bytes`);
  const header = new DataView(message.buffer, message.byteOffset);
  const type = dataKinds[header.getUint8(0) - 1];
  if (!type) return undefined;
  const offset = Number(header.getBigUint64(5));
  if (!Number.isSafeInteger(offset)) throw invalid("an offset is past 2^53-1");
  return { type, channel: header.getUint32(1), offset, data: message.subarray(headerBytes) };
}

function invalid(detail: string): BerthError {
  return new BerthError("invalid_frame", detail);
}
