import type { Attachment } from "./attachment.js";
import { BerthError } from "./errors.js";
import { Lines, parseLine } from "./lines.js";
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
  const attachment = socket.start({ watch: request, background: true });
  const changes = readChanges(attachment);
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
      throw new BerthError("process_ended", `the watch ended: ${event.process.status} ${complaint}`.trim());
    }
  }
}
