import { BerthError, type Client, type Session } from "../client/index.js";

const pageSize = 100;
const maxPages = 50;

/** Returns about the newest 100 sessions that are not terminated, or undefined if the token may not list. */
export async function recentSessions(client: Client): Promise<Session[] | undefined> {
  const sessions: Session[] = [];
  let cursor: string | undefined;
  try {
    for (let pages = 0; pages < maxPages && sessions.length < pageSize; pages++) {
      const page = await client.listSessions({ limit: pageSize, cursor });
      sessions.push(...page.sessions.filter((session) => session.state !== "terminated"));
      cursor = page.next_cursor;
      if (!cursor) break;
    }
  } catch (thrown) {
    if (BerthError.from(thrown).code === "forbidden") return undefined;
    throw thrown;
  }
  return sessions;
}
