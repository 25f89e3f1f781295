// A gateway that gives the answers that a test lists, behind the fetch interface.

import { Client, type ClientOptions } from "../index.js";

const anything = {
  id: "s_2",
  sessions: [],
  processes: [],
  events: [],
  files: [],
  snapshots: [],
  tenants: [],
  template: {},
};

export function answering(answers: (Response | Error)[], options: Partial<ClientOptions> = {}) {
  const requests: Request[] = [];
  const fetch = async (url: RequestInfo | URL, init?: RequestInit) => {
    requests.push(new Request(url, init));
    const answer = answers.shift() ?? new Response(`${JSON.stringify(anything)}\n\n`);
    if (answer instanceof Error) throw answer;
    return answer;
  };
  const client = new Client({ url: "http://127.0.0.1:7681/", token: "first", fetch, ...options });
  return { client, session: client.session("s_1"), requests };
}

export const problem = (status: number, code: string, more: object = {}) =>
  new Response(JSON.stringify({ status, code, detail: "the detail", request_id: "r_1", ...more }), { status });

/** A response whose connection breaks after this text. */
export function broken(text: string, headers: Record<string, string> = {}): Response {
  const pieces = [new TextEncoder().encode(text)];
  const pull = (stream: ReadableStreamDefaultController) =>
    pieces.length ? stream.enqueue(pieces.pop()) : stream.error(new TypeError("terminated"));
  return new Response(new ReadableStream({ pull }, { highWaterMark: 0 }), { headers });
}

export async function all<T>(items: AsyncIterable<T>): Promise<T[]> {
  const list: T[] = [];
  for await (const item of items) list.push(item);
  return list;
}
