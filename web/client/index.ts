// Berth's client for browsers and Node. It has no dependencies.

export type { Attachment, AttachOptions } from "./attachment.js";
export { Client, type ClientOptions } from "./client.js";
export { cleanToken, type TokenProvider } from "./credentials.js";
export { BerthError } from "./errors.js";
export type { AttachmentEvent } from "./events.js";
export { randomName } from "./names.js";
export type { SessionSocket, SocketOptions, SocketState, WebSocketClass, WebSocketLike } from "./socket.js";
export { bindTerminal, type TerminalLike } from "./terminal.js";
export type * from "./types.js";
