import { TabList, text } from "./controls.js";
import { byId } from "./dom.js";
import { icon, type IconName } from "./icons.js";
import { activityView } from "./views/activity.js";
import { filesView } from "./views/files.js";
import { networkView } from "./views/network.js";
import { previewsView } from "./views/previews.js";
import { snapshotsView } from "./views/snapshots.js";
import { usageView } from "./views/usage.js";
import type { Context, View } from "./views/view.js";

/** What the token may do with the session. */
export type Access = "watch" | "attach" | "owner";

const views: { id: string; label: string; icon: IconName; attach?: true; make?: (context: Context) => View }[] = [
  { id: "terminal", label: "Terminal", icon: "terminal", attach: true },
  { id: "files", label: "Files", icon: "folder", attach: true, make: filesView },
  { id: "previews", label: "Previews", icon: "window", attach: true, make: previewsView },
  { id: "network", label: "Network", icon: "globe", make: networkView },
  { id: "snapshots", label: "Snapshots", icon: "camera", make: snapshotsView },
  { id: "usage", label: "Usage", icon: "chart", make: usageView },
  { id: "activity", label: "Activity", icon: "activity", make: activityView },
];

/** The tabs of a session's views, and the view that covers the terminal. The terminal keeps its size beneath. */
export class Panel {
  readonly #tabs: TabList;
  #shown: { key: string; view: View; leave: AbortController } | undefined;

  constructor(onChoose: (view: string | undefined) => void) {
    this.#tabs = new TabList(byId("views"), (id) => onChoose(id === "terminal" ? undefined : id));
  }

  /** Whether a view covers the terminal. */
  get covering(): boolean {
    return this.#shown !== undefined;
  }

  /** Makes the view afresh at the next render. */
  close(): void {
    this.#shown?.leave.abort();
    this.#shown = undefined;
  }

  render(wanted: string | undefined, access: Access, context: Omit<Context, "signal"> | undefined): void {
    const offered = context && access !== "watch" ? views.filter(({ attach }) => attach || access === "owner") : [];
    const chosen = offered.find(({ id }) => id === wanted) ?? offered[0];
    const badges: Record<string, number | undefined> = { previews: context?.session().ports?.length, network: context?.session().refusals?.length };
    byId("views").hidden = offered.length === 0;
    this.#tabs.render(
      offered.map(({ id, label, icon: name }) => ({ id, label: [icon(name), label, badges[id] ? text("badge", String(badges[id])) : ""] })),
      chosen?.id,
    );

    const panel = byId("panel");
    const key = `${context?.handle.id} ${chosen?.id}`;
    if (key !== this.#shown?.key) {
      this.close();
      if (context && chosen?.make) {
        const leave = new AbortController();
        this.#shown = { key, leave, view: chosen.make({ ...context, signal: leave.signal }) };
        panel.ariaLabel = chosen.label;
      }
      panel.replaceChildren(this.#shown?.view.element ?? "");
    }
    panel.hidden = !this.#shown;
    byId("shell").classList.toggle("covered", this.covering);
    this.#shown?.view.update?.();
  }
}
