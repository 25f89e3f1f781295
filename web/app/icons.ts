import { svg } from "./dom.js";

/** Strokes on a grid of 16 by 16. */
const paths = {
  activity: "M1.5 8h3l2-5 3 10 2-5h3",
  alert: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.1",
  camera: "M2 5h2.5l1-2h5l1 2H14v8H2zM10.2 8.8a2.2 2.2 0 1 1-4.4 0 2.2 2.2 0 0 1 4.4 0",
  chart: "M2 2v12h12M5.5 11V8M8.8 11V4.5M12 11V6.5",
  close: "M4 4l8 8M12 4l-8 8",
  copy: "M5.5 5.5h8v8h-8zM10.5 3v-.5h-8v8H3",
  down: "M4 6l4 4 4-4",
  download: "M8 2v8M4.5 7L8 10.5 11.5 7M2.5 13.5h11",
  file: "M3.5 2H9l3.5 3.5V14h-9zM9 2v3.5h3.5",
  folder: "M2 3.5h4L7.5 5H14v8H2z",
  fork: "M4 2.5v11M12 2.5v2c0 3.5-8 2-8 6M2.5 4L4 2.5 5.5 4M10.5 4L12 2.5 13.5 4",
  globe: "M14 8A6 6 0 1 1 2 8a6 6 0 0 1 12 0M2 8h12M8 2c-3.2 3.5-3.2 8.5 0 12 3.2-3.5 3.2-8.5 0-12",
  link: "M6 10l4-4M7 4l1-1a3.5 3.5 0 0 1 5 5l-1 1M9 12l-1 1a3.5 3.5 0 0 1-5-5l1-1",
  lock: "M3.5 7h9v6.5h-9zM5.5 7V5a2.5 2.5 0 0 1 5 0v2",
  menu: "M2.5 4h11M2.5 8h11M2.5 12h11",
  moon: "M13.5 9.5a5.75 5.75 0 1 1-7-7 5 5 0 0 0 7 7z",
  more: "M3 7.7h.6v.6H3zM7.7 7.7h.6v.6h-.6zM12.4 7.7h.6v.6h-.6z",
  open: "M7 3H3v10h10V9M9.5 2.5h4v4M13.5 2.5l-6 6",
  paste: "M5.5 3.5h-2V14h9V3.5h-2M5.5 2h5v3h-5z",
  pencil: "M2.5 13.5l.7-3L11 2.7l2.3 2.3-7.8 7.8z",
  plus: "M8 3v10M3 8h10",
  refresh: "M13.5 8a5.5 5.5 0 1 1-1.8-4.1L13.5 5.5M13.5 2.5v3h-3",
  search: "M11.5 7a4.5 4.5 0 1 1-9 0 4.5 4.5 0 0 1 9 0M10.3 10.3L14 14",
  sun: "M10.7 8a2.7 2.7 0 1 1-5.4 0 2.7 2.7 0 0 1 5.4 0M8 1.5v1M8 13.5v1M1.5 8h1M13.5 8h1M3.4 3.4l.7.7M11.9 11.9l.7.7M3.4 12.6l.7-.7M11.9 4.1l.7-.7",
  terminal: "M3 4l4 4-4 4M9 12h4",
  trash: "M2.5 4.5h11M6 4.5v-2h4v2M4 4.5l.6 9h6.8l.6-9",
  up: "M4 10l4-4 4 4",
  upload: "M8 10.5v-8M4.5 5.5L8 2l3.5 3.5M2.5 13.5h11",
  window: "M2 3h12v10H2zM2 6h12",
};

export type IconName = keyof typeof paths;

export function icon(name: IconName): SVGElement {
  return svg("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: paths[name] }));
}

/** Gives each element of index.html the icon that its data-icon names. */
export function drawIcons(): void {
  for (const holder of document.querySelectorAll<HTMLElement>("[data-icon]")) holder.prepend(icon(holder.dataset.icon as IconName));
}
