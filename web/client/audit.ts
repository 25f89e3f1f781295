import { Lines, parseLine } from "./lines.js";
import { backoff, sleep } from "./timing.js";
import { route, type Transport } from "./transport.js";
import type { Abortable, AuditEvent } from "./types.js";

/** Three of the stream's heartbeats. */
const silenceLimit = 45_000;

export interface AuditOptions extends Abortable {
  /** Only these kinds. The part before a dot, such as "process", stands for all that have it. */
  kinds?: string[];
  /** The `id` of an event. */
  after?: string;
}

export interface EventOptions extends AuditOptions {
  session?: string;
  /** The `cursor` of an event, or "start" for the oldest that is kept. By default, from now. */
  after?: string;
}

/** Events, each once, across reconnections. Leaving the loop closes it. */
export interface EventStream extends AsyncIterable<AuditEvent>, Disposable {
  close(): void;
}

export async function followEvents(transport: Transport, options: EventOptions): Promise<EventStream> {
  options.signal?.throwIfAborted();
  const stop = new AbortController();
  const close = () => {
    options.signal?.removeEventListener("abort", close);
    stop.abort(options.signal?.reason);
  };
  options.signal?.addEventListener("abort", close);
  const messages = readMessages(transport, { ...options, signal: stop.signal });
  // The first message only has a cursor.
  await messages.next().catch((thrown: unknown) => {
    close();
    throw thrown;
  });
  return {
    close,
    [Symbol.dispose]: close,
    async *[Symbol.asyncIterator]() {
      try {
        for await (const event of messages) if (event) yield event;
      } catch (thrown) {
        if (!stop.signal.aborted || options.signal?.aborted) throw thrown;
      } finally {
        close();
      }
    },
  };
}

/** Yields events, and undefined for a heartbeat. Once connected, it reconnects for as long as that may help. */
async function* readMessages(
  transport: Transport,
  { kinds, session, after, signal }: EventOptions & { signal: AbortSignal },
) {
  let connected = false;
  for (let failures = 0; ; failures++) {
    const connection = new AbortController();
    const hangUp = () => connection.abort(new Error("the stream of events went silent"));
    signal.addEventListener("abort", hangUp);
    let silence = setTimeout(hangUp, silenceLimit);
    try {
      const call = { path: route("events"), query: { kind: kinds?.join(), session, after }, signal: connection.signal };
      const response = await transport.exchange(call, (response) => response);
      const lines = new Lines();
      let id = after;
      let data = "";
      for await (const chunk of transport.chunks(response)) {
        clearTimeout(silence);
        for (const line of lines.add(chunk)) {
          if (line.startsWith("id: ")) id = line.slice(4);
          if (line.startsWith("data: ")) data = line.slice(6);
          if (line !== "") continue; // only an empty line shows that those before it were whole
          [after, connected, failures] = [id, true, 0];
          yield data ? parseLine<AuditEvent>(data) : undefined;
          data = "";
        }
        silence = setTimeout(hangUp, silenceLimit);
      }
      throw new Error("the stream of events ended");
    } catch (thrown) {
      const error = transport.explain(thrown, signal);
      if (!connected || !error.transient) throw error;
    } finally {
      clearTimeout(silence);
      signal.removeEventListener("abort", hangUp);
    }
    await sleep(backoff(failures), signal);
  }
}
