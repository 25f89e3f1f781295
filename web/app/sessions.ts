import { BerthError, type Client, type Session } from "../client/index.js";

const maxSessions = 200;

/** Returns the newest 200 sessions that are not terminated, or undefined if the token may not list. */
export async function recentSessions(client: Client): Promise<Session[] | undefined> {
  const sessions: Session[] = [];
  try {
    for await (const session of client.sessions.list()) {
      if (session.state !== "terminated" && sessions.push(session) === maxSessions) break;
    }
  } catch (thrown) {
    if (BerthError.from(thrown).code === "forbidden") return undefined;
    throw thrown;
  }
  return sessions;
}
