import type { Attachment } from "./attachment.js";
import { BerthError } from "./errors.js";
import { Lines, parseLine } from "./lines.js";
import { randomName } from "./names.js";
import type { Processes } from "./processes.js";
import type { SessionSocket } from "./socket.js";
import type { FileChange, Watch } from "./types.js";

/** Changes to files. One whose op is "overflow" stands for any that were missed. Leaving the loop closes it. */
export interface Watcher extends AsyncIterable<FileChange>, AsyncDisposable {
  close(): Promise<void>;
}

const maxComplaintLength = 1024;

/** Starts a watch on a socket, which the watcher then owns. */
export async function watch(socket: SessionSocket, processes: Processes, request: Watch): Promise<Watcher> {
  let attachment: Attachment;
  const start = () => {
    attachment = socket.start({ watch: request, background: true, pipe: { writer: randomName("w") } });
    return attachment;
  };
  const changes = keepWatching(start);
  let closing: Promise<void> | undefined;
  const stop = async () => {
    socket.close();
    await processes.kill(attachment.id).catch((error: BerthError) => {
      if (!["session_deleted", "process_not_found", "process_ended"].includes(error.code)) throw error;
    });
  };
  const close = () => (closing ??= stop());
  try {
    await changes.next(); // "ready"
  } catch (thrown) {
    socket.close();
    throw thrown;
  }
  return {
    close,
    [Symbol.asyncDispose]: close,
    async *[Symbol.asyncIterator]() {
      try {
        yield* changes;
      } finally {
        await close();
      }
    },
  };
}

/** The host ends the process of a client that is away for too long. Another then takes its place. */
async function* keepWatching(start: () => Attachment): AsyncGenerator<FileChange> {
  for (let again = false, lapsed = true; lapsed; again = true) {
    lapsed = false;
    try {
      for await (const change of readChanges(start())) {
        yield again && change.op === "ready" ? { ...change, op: "overflow" } : change;
      }
    } catch (thrown) {
      lapsed = thrown instanceof BerthError && thrown.code === "process_not_found";
      if (!lapsed) throw thrown;
    }
  }
}

async function* readChanges(attachment: Attachment): AsyncGenerator<FileChange> {
  let lines = new Lines();
  let torn = false; // a gap took the start of the next line
  let complaint = "";
  for await (const event of attachment) {
    if (event.type === "stdout") {
      for (const line of lines.add(event.data)) {
        if (!torn || line.startsWith('{"op"')) yield parseLine<FileChange>(line);
        torn = false;
      }
    } else if (event.type === "gap" && event.stream === "stdout") {
      lines = new Lines();
      torn = true;
      yield { op: "overflow", path: "" };
    } else if (event.type === "stderr") {
      complaint = (complaint + new TextDecoder().decode(event.data)).slice(0, maxComplaintLength);
    } else if (event.type === "exit") {
      if (event.process.signal === "HUP") throw new BerthError("process_not_found", "the watch was hung up on");
      throw new BerthError("process_ended", `the watch ended: ${event.process.status} ${complaint}`.trim());
    }
  }
}
