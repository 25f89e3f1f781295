// Berth's SDK for browsers and Node.

// For users whose own `lib` lacks it:
/// <reference lib="esnext.disposable" preserve="true" />

export { type AddonOptions, BerthAddon } from "./addon.js";
export type { Attachment, AttachOptions } from "./attachment.js";
export type { AuditOptions, EventOptions, EventStream } from "./audit.js";
export { Client, type ClientOptions } from "./client.js";
export type { CellOptions, CodeExecution, CodeResult, Contexts, Table } from "./code.js";
export type { Hosts, Snapshots, Tenants, Volumes } from "./collections.js";
export { cleanToken, type TokenProvider } from "./credentials.js";
export { BerthError, type ErrorCode, IncompleteError } from "./errors.js";
export type { AttachmentEvent } from "./events.js";
export type {
  FileOptions, FilePath, Files, FindOptions, FolderOptions, SearchOptions, Versioned, WriteOptions,
} from "./files.js";
export { randomName } from "./names.js";
export type { PortConnection } from "./port.js";
export type { PreviewHandle } from "./preview.js";
export type { OutputOptions, Processes, WaitOptions } from "./processes.js";
export type { CreateOptions, ResumeOptions, SessionHandle } from "./session.js";
export type { SessionFilter, Sessions } from "./sessions.js";
export type { SessionSocket, SocketOptions, SocketState, WebSocketClass, WebSocketLike } from "./socket.js";
export type { Builds } from "./builds.js";
export type { BuildOptions, BuildUploads, Templates } from "./templates.js";
export { bindTerminal, type TerminalLike } from "./terminal.js";
export type * from "./types.js";
export type { Watcher } from "./watch.js";
