// The body of an upload that is read while it is sent.

import { BerthError } from "./errors.js";

type Source = ReadableStream<Uint8Array> | AsyncIterable<Uint8Array>;

export function isStreamed(body: unknown): body is Source {
  return body instanceof ReadableStream || (typeof body === "object" && body !== null && Symbol.asyncIterator in body);
}

/** Yields a stream's items, in runtimes whose streams are not iterable too. Leaving the loop cancels it. */
export async function* itemsOf<T>(stream: ReadableStream<T>): AsyncGenerator<T> {
  const reader = stream.getReader();
  try {
    for (let next = await reader.read(); !next.done; next = await reader.read()) yield next.value;
  } finally {
    await reader.cancel().catch(() => undefined); // it fails only if the reading has
  }
}

/** A source as a stream. It keeps the source's own failure, which fetch would report as one of the network. */
export class StreamedBody {
  readonly stream: ReadableStream<Uint8Array>;
  failure: BerthError | undefined;
  readonly #chunks: AsyncIterator<Uint8Array>;
  #closed = false;

  constructor(source: Source) {
    this.#chunks = source instanceof ReadableStream ? itemsOf(source) : source[Symbol.asyncIterator]();
    this.stream = new ReadableStream({ pull: (stream) => this.#pull(stream), cancel: () => this.close() });
  }

  /** Lets go of what the source holds open. What was sent must not pass for the whole. */
  close(): void {
    this.#closed = true;
    this.#chunks.return?.().catch(() => undefined);
  }

  async #pull(stream: ReadableStreamDefaultController<Uint8Array>): Promise<void> {
    const next = await this.#chunks.next().catch((thrown) => {
      throw (this.failure = BerthError.local(thrown));
    });
    if (this.#closed) throw new BerthError("closed", "the upload has ended");
    if (next.done) stream.close();
    else stream.enqueue(next.value);
  }
}
