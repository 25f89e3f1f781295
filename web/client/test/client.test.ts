import { expect, test } from "vitest";
import { Client, type ClientOptions } from "../index.js";

function answering(answers: (Response | Error)[], options: Partial<ClientOptions> = {}) {
  const requests: Request[] = [];
  const fetch = async (url: RequestInfo | URL, init?: RequestInit) => {
    requests.push(new Request(url, init));
    const answer = answers.shift() ?? new Response("{}");
    if (answer instanceof Error) throw answer;
    return answer;
  };
  return { client: new Client({ url: "http://127.0.0.1:7681/", token: "first", fetch, ...options }), requests };
}

const problem = (status: number, code: string) =>
  new Response(JSON.stringify({ status, code, detail: "the detail", request_id: "r_1" }), { status });

test.each<[string, (client: Client) => Promise<unknown>, string?]>([
  ["POST ", (c) => c.createSession({ idle_timeout: "90s" }), '{"idle_timeout":"90s"}'],
  ["GET ?limit=5&cursor=a%26b", (c) => c.listSessions({ limit: 5, cursor: "a&b", state: undefined })],
  ["GET /s_1", (c) => c.getSession("s_1")],
  ["PATCH /s_1", (c) => c.updateSession("s_1", { metadata: { old: null } }), '{"metadata":{"old":null}}'],
  ["DELETE /s_1", (c) => c.deleteSession("s_1")],
  ["POST /s_1/pause", (c) => c.pauseSession("s_1")],
  ["POST /s_1/resume", (c) => c.resumeSession("s_1")],
  ["POST /s_1/tokens", (c) => c.mintToken("s_1", { scope: "watch" }), '{"scope":"watch"}'],
  ["DELETE /s_1/tokens", (c) => c.revokeTokens("s_1")],
  ["GET /s_1/processes", (c) => c.listProcesses("s_1")],
  ["GET /s_1/processes/main", (c) => c.getProcess("s_1", "main")],
  ["POST /s_1/processes/main/kill", (c) => c.killProcess("s_1", "main")],
  ["GET /s_1/processes/main/recording", (c) => c.getRecording("s_1", "main")],
])("%s", async (route, call, body = "") => {
  const { client, requests } = answering([]);
  await call(client);
  const [method, path] = route.split(" ");
  expect(requests).toMatchObject([{ method, url: `http://127.0.0.1:7681/v1/sessions${path}` }]);
  expect(requests[0].headers.get("Authorization")).toBe("Bearer first");
  expect(await requests[0].text()).toBe(body);
});

test("a refused token is replaced once, and the create keeps its idempotency key", async () => {
  const refusals = [problem(401, "token_expired"), problem(401, "token_invalid")];
  const { client, requests } = answering(refusals, { tokenProvider: () => "second" });
  await expect(client.createSession()).rejects.toMatchObject({ code: "token_invalid", needsToken: true });
  const header = (name: string) => requests.map((request) => request.headers.get(name));
  expect(header("Authorization")).toEqual(["Bearer first", "Bearer second"]);
  expect(header("Idempotency-Key")).toEqual([expect.stringMatching(/^k\w{20}$/), header("Idempotency-Key")[0]]);
});

test.each([
  ["a problem", problem(410, "session_deleted"), { code: "session_deleted", problem: { request_id: "r_1" } }],
  ["a proxy's error page", new Response("<h1>Bad gateway</h1>", { status: 502 }), { code: "connection_failed" }],
  ["a body that is not JSON", new Response("<h1>Welcome</h1>"), { code: "connection_failed" }],
  ["a network failure", new TypeError("fetch failed"), { code: "connection_failed" }],
])("%s is a BerthError", async (_, answer, error) => {
  await expect(answering([answer]).client.getSession("s_1")).rejects.toMatchObject({ name: "BerthError", ...error });
});

test.each(["", "..", "a/b", "a?b", "x".repeat(65)])("the id %j is refused before any request", async (id) => {
  const { client, requests } = answering([]);
  await expect(client.deleteSession(id)).rejects.toMatchObject({ code: "invalid_request" });
  expect(requests).toEqual([]);
});

test.each([
  [" \n", "token_missing"],
  ["“quoted”", "token_invalid"],
])("the token %j is refused", (token, code) => {
  expect(() => answering([], { token })).toThrow(expect.objectContaining({ code }));
});
