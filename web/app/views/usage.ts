import type { Session, Usage } from "../../client/index.js";
import { box, failure, heading, loading, text } from "../controls.js";
import { element, redraw } from "../dom.js";
import { describeBytes, describeSeconds, describeTime } from "../words.js";
import { chart, chartSpan, type Series } from "./chart.js";
import { type Context, repeat, type View } from "./view.js";

const pause = 2000;
const mebibyte = 1 << 20;

interface Sample {
  at: number;
  usage: Usage;
}

/** The server keeps totals, so the charts are the differences between samples taken while this view is open. */
export function usageView({ handle, session, signal }: Context): View {
  const totals = box("tiles");
  const charts = box("charts", loading("Reading the usage"));
  const facts = element("dl", { className: "tile facts" });
  let samples: Sample[] = [];

  function rate(label: string, total: keyof Usage): Series {
    const points = samples.flatMap(({ at, usage }, i) => {
      const before = samples[i - 1];
      return before ? [{ at, value: (1000 * Math.max(0, usage[total] - before.usage[total])) / (at - before.at) }] : [];
    });
    return { label, points };
  }

  repeat(pause, signal, async () => {
    try {
      const usage = await handle.usage();
      const at = performance.now();
      samples = [...samples.filter((sample) => at - sample.at <= chartSpan), { at, usage }];
      redraw(totals, totalTiles(usage, session()));
      const perSecond = (bytes: number) => `${describeBytes(bytes).replace(/bytes?$/, "B")}/s`;
      redraw(charts, [
        chart("CPU", [rate("In use", "cpu_seconds")], session().limits.vcpus ?? 1, (cores) => `${Math.round(cores * 100)}%`),
        chart("Disk", [rate("Read", "disk_read_bytes"), rate("Written", "disk_written_bytes")], mebibyte, perSecond),
        chart("Network", [rate("In", "network_received_bytes"), rate("Out", "network_sent_bytes")], 64 << 10, perSecond),
      ]);
    } catch (thrown) {
      redraw(charts, [failure("The usage cannot be read just now", thrown)]);
    }
  });

  const update = () =>
    redraw(facts, Object.entries(describeMachine(session())).flatMap(([name, value]) => (value ? [box("", element("dt", {}, name), element("dd", {}, value))] : [])));
  const about = "Totals since the session was created. The charts fill while this view is open.";
  return { element: box("view", heading("Usage", about), totals, charts, heading("Machine", ""), facts), update };
}

function totalTiles(usage: Usage, { limits }: Session): HTMLElement[] {
  const tile = (label: string, value: string, ...more: HTMLElement[]) => box("tile stack", text("dim", label), text("figure", value), ...more);
  const share = (label: string, bytes: number, limit = 0) =>
    tile(label, describeBytes(bytes), element("progress", { max: limit * mebibyte || 1, value: bytes, ariaLabel: `${label}, of ${limit} MiB` }));
  return [
    tile("Time awake", describeSeconds(usage.awake_seconds)),
    tile("CPU time", describeSeconds(usage.cpu_seconds)),
    share("Peak memory", usage.peak_memory_bytes, limits.memory_mib),
    share("Disk used", usage.disk_used_bytes, limits.disk_mib),
    tile("Stored", describeBytes(usage.stored_bytes)),
  ];
}

function describeMachine(session: Session): Record<string, string | undefined> {
  const { limits, template, template_version: version } = session;
  return {
    Template: version ? `${template}:${version}` : template,
    vCPUs: String(limits.vcpus),
    Memory: describeBytes((limits.memory_mib ?? 0) * mebibyte),
    Disk: describeBytes((limits.disk_mib ?? 0) * mebibyte),
    Isolation: session.isolation && { microvm: "microVM", gvisor: "gVisor" }[session.isolation],
    Driver: `${session.driver}, ${session.accelerator}`,
    Host: session.host,
    Owner: session.subject,
    "Signed in through": session.issuer === "berth" ? undefined : session.issuer,
    Created: describeTime(session.created_at),
    Expires: session.expires_at && describeTime(session.expires_at),
    "Forked from": session.parent,
    Metadata: Object.entries(session.metadata ?? {}).map((entry) => entry.join("=")).join(", "),
  };
}
