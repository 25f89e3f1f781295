import { box, text } from "../controls.js";
import { element, svg } from "../dom.js";
import { describeSeconds } from "../words.js";

export interface Series {
  label: string;
  /** Oldest first, at times in milliseconds. */
  points: { at: number; value: number }[];
}

/** The most time that a chart spans. It starts with less, so that its first samples can be seen. */
export const chartSpan = 120_000;

/** Draws up to two series that end at the right edge. The axis ends at `least`, doubled until every value fits. */
export function chart(title: string, series: Series[], least: number, format: (value: number) => string): HTMLElement {
  const all = series.flatMap(({ points }) => points);
  const end = Math.max(0, ...all.map(({ at }) => at));
  const covered = end - Math.min(end, ...all.map(({ at }) => at));
  const span = [15_000, 30_000, 60_000].find((span) => covered <= span) ?? chartSpan;
  let top = least;
  while (all.some(({ value }) => value > top)) top *= 2;

  const drawing = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" });
  drawing.append(svg("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }));
  const legend = series.map(({ label, points }, i) => {
    const corners = points.map(({ at, value }) => `${(100 - (100 * (end - at)) / span).toFixed(2)} ${(100 - (100 * value) / top).toFixed(2)}`);
    if (corners.length > 0) {
      const line = `M${corners.join("L")}`;
      const area = `${line}V100H${corners[0]?.split(" ")[0]}z`;
      drawing.append(svg("path", { class: `area series-${i}`, d: area }), svg("path", { class: `line series-${i}`, d: line }));
    }
    const last = points.at(-1);
    return text(`key series-${i}`, `${label} `, text("strong", last ? format(last.value) : "…"));
  });
  return element(
    "figure",
    { className: "tile chart" },
    element("figcaption", {}, text("strong grow", title), ...legend),
    box("plot", box("scale", text("", format(top)), text("", format(top / 2)), text("", "0")), drawing),
    box("axis", text("", `${describeSeconds(span / 1000)} ago`), text("", "now")),
  );
}
