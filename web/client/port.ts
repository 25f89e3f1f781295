import { closeError } from "./close.js";
import { BerthError } from "./errors.js";
import { sleep } from "./timing.js";
import type { Transport } from "./transport.js";

/** One TCP connection to the guest. Closing `writable` is a half close. A refusal is an error of `readable`. */
export interface PortConnection extends Disposable {
  readable: ReadableStream<Uint8Array>;
  writable: WritableStream<Uint8Array>;
  close(): void;
}

/** A WebSocket cannot be told to wait, so a reader that falls this far behind loses the connection. */
const maxUnreadBytes = 16 << 20;
const maxUnsentBytes = 1 << 20;
const messageBytes = 32 << 10;

export async function openPort(transport: Transport, path: string): Promise<PortConnection> {
  const { credentials } = transport;
  // The connection ends with its token, and a refusal comes too late to try again, so take the newest.
  const token = await (credentials.renewable ? credentials.renew() : credentials.current());
  const socket = new transport.WebSocket(transport.socketUrl(path), ["berth.port", `berth.token.${token}`]);
  socket.binaryType = "arraybuffer";
  let ending: BerthError | undefined;
  let incoming: ReadableStreamDefaultController<Uint8Array> | undefined;

  const endReading = (error?: BerthError) => {
    if (error) incoming?.error(error);
    else incoming?.close();
    incoming = undefined;
  };
  const end = (error?: BerthError) => {
    ending ??= error ?? new BerthError("closed", "the connection is closed");
    endReading(error);
    socket.close(1000);
  };
  const close = () => end();
  const readable = new ReadableStream<Uint8Array>(
    {
      start: (controller) => void (incoming = controller),
      cancel() {
        incoming = undefined;
        close();
      },
    },
    new ByteLengthQueuingStrategy({ highWaterMark: maxUnreadBytes }),
  );
  const writable = new WritableStream<Uint8Array>({
    async write(data) {
      for (let at = 0; at < data.length; at += messageBytes) {
        while (!ending && (socket.bufferedAmount ?? 0) > maxUnsentBytes) await sleep(10);
        if (ending) throw ending;
        socket.send(data.slice(at, at + messageBytes));
      }
    },
    close: () => void (ending ?? socket.send(new Uint8Array())),
    abort: close,
  });
  socket.addEventListener("message", ({ data }) => {
    if (!(data instanceof ArrayBuffer)) return; // a heartbeat
    if (data.byteLength === 0) return endReading();
    incoming?.enqueue(new Uint8Array(data));
    if ((incoming?.desiredSize ?? 0) < 0)
      end(new BerthError("limit_exceeded", "16 MiB from the port were left unread"));
  });
  socket.addEventListener("close", ({ code, reason }) => end(code === 1000 ? undefined : closeError(code, reason)));
  await new Promise<void>((resolve, reject) => {
    socket.addEventListener("open", resolve);
    socket.addEventListener("error", () =>
      reject(new BerthError("connection_failed", `no WebSocket opened at ${transport.url}`)),
    );
  });
  return { readable, writable, close, [Symbol.dispose]: close };
}
