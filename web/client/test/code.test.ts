import { expect, test } from "vitest";
import { answering, broken, problem } from "./server.js";

const event = (id: number, type: string, fields: object) =>
  `id: ${id}\nevent: ${type}\ndata: ${JSON.stringify({ id, type, ...fields })}\n\n`;
const table = { columns: ["a"], index: [0], rows: [[1]], total_rows: 1 };
const result = { main: true, "text/plain": "42", "image/png": "/wA=", "application/vnd.berth.table+json": table };
const begun = event(1, "start", { cell: { generation: 3 } }) + event(5, "stdout", { text: "one\n" });
const rest =
  event(6, "stderr", { text: "two" }) +
  event(7, "result", { result }) +
  event(8, "error", { error: { name: "E" } }) +
  event(9, "end", { cell: { status: "error" } });

test("a cell runs once and reports once across cuts", async () => {
  const answers = [new TypeError("cut"), broken(begun + rest.slice(0, 40)), new Response(rest)];
  const { session, requests } = answering(answers);
  const told: unknown[] = [];
  const tell = (value: unknown) => told.push(value);
  const run = await session.runCode("x", { onStdout: tell, onStderr: tell, onResult: ({ png }) => tell(png) });
  expect(told).toEqual(["one\n", "two", Uint8Array.of(255, 0)]);
  expect(run).toMatchObject({ status: "error", stdout: "one\n", stderr: "two", text: "42", error: { name: "E" } });
  expect([run.results[0].table, run.results[0].html]).toEqual([table, undefined]);
  const [first, second] = await Promise.all([requests[0].json(), requests[1].json()]);
  expect(second).toEqual(first);
  expect(requests[2].url).toMatch(`/code/${first.id}?stream=true&generation=3`);
  expect([requests[2].method, requests[2].headers.get("Last-Event-ID")]).toEqual(["GET", "5"]);
});

test("a cell that the session has lost is not sent again", async () => {
  const { session, requests } = answering([broken(":\n\n"), problem(404, "cell_not_found")]);
  await expect(session.runCode("x")).rejects.toMatchObject({ code: "cell_not_found" });
  expect(requests.map(({ method }) => method)).toEqual(["POST", "GET"]);
});

test.each([
  ["aborts", (stop: AbortController) => stop.abort(new Error("enough"))],
  ["throws", () => Promise.reject(new Error("enough"))],
])("a cell is interrupted when its caller %s", async (_, giveUp) => {
  const { session, requests } = answering([broken(begun)]);
  const stop = new AbortController();
  const running = session.runCode("x", { id: "c", signal: stop.signal, onStdout: () => giveUp(stop) });
  await expect(running).rejects.toThrow("enough");
  expect(requests.map(({ url }) => url.split("/code")[1])).toEqual(["?stream=true", "/c/interrupt"]);
});
