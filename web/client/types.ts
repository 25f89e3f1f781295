// The bodies of the HTTP API. Times are RFC 3339 strings.

export type * from "./schema.js";

export type Stream = "stdout" | "stderr";

/** What can be uploaded. A stream or an iterable, such as a download, is sent once, with no retry. */
export type Content = string | Uint8Array | Blob | ReadableStream<Uint8Array> | AsyncIterable<Uint8Array>;

export interface Abortable {
  /** Stops the call, which then rejects with the signal's reason. */
  signal?: AbortSignal;
}
