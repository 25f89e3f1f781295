// What e2e/fast/waiting_test.go has this SDK do. That sets BERTH_URL, BERTH_TOKEN and SESSION.

import { basename } from "node:path";
import process from "node:process";
import { Client } from "../client/dist/node.js";

const say = (...words) => process.stdout.write(`${words.join(" ")}\n`);

async function channels(session) {
  const socket = session.connect();
  const attachments = Array.from({ length: 300 }, () => socket.attach("main"));
  let attached = 0;
  for (const attachment of attachments) {
    for await (const event of attachment) {
      if (event.type === "attached") attached++;
      break;
    }
  }
  say("attached", attached);
}

async function watch(session) {
  await session.files.write("watched/seen", "");
  const changes = (await session.watch("watched", { ignore: ["*.log"] }))[Symbol.asyncIterator]();
  const show = async () => {
    const { value } = await changes.next();
    say(value.op, basename(value.path));
  };
  await session.files.write("watched/unseen.log", "text");
  await session.files.write("watched/seen", "text");
  await show();
  await session.processes.signal((await session.processes.list()).at(-1).id, "HUP");
  await show();
  await session.files.write("watched/seen", "text");
  await show();
}

await { channels, watch }[process.argv[2]](new Client().session(process.env.SESSION));
process.exit(0); // with nothing closed
