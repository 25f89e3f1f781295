import type { AuditEvent } from "../../client/index.js";
import { blank, box, failure, heading, loading, text } from "../controls.js";
import { element } from "../dom.js";
import { icon, type IconName } from "../icons.js";
import { describeBytes, describeEvent } from "../words.js";
import { type Context, repeat, type View } from "./view.js";

const pause = 3000;
const maxShown = 500;

const filters = {
  Everything: "",
  "Life of the session": "session",
  Commands: "process",
  Files: "file,workspace",
  "Network and packages": "network,package",
  Connections: "attachment",
};

const icons: Record<string, IconName> = { session: "sun", process: "terminal", file: "file", workspace: "folder", network: "globe", package: "download", attachment: "link" };
const timeFormat = new Intl.DateTimeFormat([], { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hour12: false });

/** The audit trail, newest first. */
export function activityView({ handle, signal }: Context): View {
  const filter = element("select", { ariaLabel: "Kind of event" }, ...Object.entries(filters).map(([label, kinds]) => new Option(label, kinds)));
  const timeline = element("ol", { className: "list timeline" });
  const notice = box("");
  let reading = new AbortController();

  function follow(): void {
    reading.abort();
    const { signal } = (reading = new AbortController());
    const kinds = filter.value ? filter.value.split(",") : undefined;
    let after: string | undefined;
    timeline.replaceChildren();
    notice.replaceChildren(loading("Reading the audit trail"));
    repeat(pause, signal, async () => {
      try {
        const fresh: AuditEvent[] = [];
        for await (const event of handle.audit({ kinds, after, signal })) if (fresh.push(event) > maxShown) fresh.shift();
        signal.throwIfAborted();
        after = fresh.at(-1)?.id ?? after;
        timeline.prepend(...fresh.map(row).reverse());
        while (timeline.children.length > maxShown) timeline.lastElementChild?.remove();
        notice.replaceChildren(after ? "" : blank("activity", "Nothing of this kind yet", "Events show here a moment after they happen."));
      } catch (thrown) {
        if (!signal.aborted) notice.replaceChildren(failure("The audit trail cannot be read just now", thrown));
      }
    });
  }

  filter.onchange = follow;
  signal.addEventListener("abort", () => reading.abort());
  follow();
  return { element: box("view", heading("Activity", `The newest ${maxShown} events of the audit trail. It never holds output or keystrokes.`, filter), notice, timeline) };
}

function row(event: AuditEvent): HTMLElement {
  const [what, subject] = describeEvent(event);
  const bad = event.result === "refused" || event.result === "failed" || event.state === "crashed" || event.kind === "request.refused";
  const more = [event.detail, event.bytes && describeBytes(event.bytes), event.subject && `by ${event.subject}`, event.reported_by_guest && "as the guest tells it"];
  return element(
    "li",
    { className: bad ? "row bad" : "row" },
    icon(event.state === "paused" ? "moon" : (icons[event.kind.split(".")[0] ?? ""] ?? "alert")),
    box("grow wrap", text("strong", what), " ", subject ? element("code", {}, subject) : "", " ", text("dim", more.filter(Boolean).join(" · "))),
    element("time", { className: "dim", dateTime: event.at }, timeFormat.format(new Date(event.at))),
  );
}
