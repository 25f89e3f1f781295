// Previews open in a tab, so that no page of a guest's is ever drawn inside the console.

import type { Preview, SessionHandle } from "../../client/index.js";
import { blank, box, button, heading, inlineForm, text } from "../controls.js";
import { element, redraw } from "../dom.js";
import { icon } from "../icons.js";
import { clockTime, copyLink } from "../share.js";
import type { Context, View } from "./view.js";

const openTab = (address: string | URL) => window.open(address, "_blank", "noopener,noreferrer");

/** Opens a link from a terminal. One to localhost means the guest, so with a handle it becomes a preview. */
export async function openLink(address: string, handle: SessionHandle | undefined): Promise<void> {
  const { protocol, hostname, port, pathname, search, hash } = new URL(address);
  if (!handle || protocol !== "http:" || !["localhost", "127.0.0.1", "0.0.0.0", "[::1]"].includes(hostname)) return void openTab(address);
  const preview = new URL((await handle.preview(Number(port || 80))).url);
  openTab(Object.assign(preview, { pathname, hash, search: search ? `${search}&${preview.search.slice(1)}` : preview.search }));
}

export function previewsView({ handle, session }: Context): View {
  const list = box("list");
  const links = new Map<number, Preview>();
  const other = element("input", { type: "number", min: "1", max: "65535", required: true, placeholder: "Port", ariaLabel: "Port" });

  async function makeLink(port: number): Promise<Preview> {
    const link = await handle.preview(port);
    links.set(port, link);
    update();
    return link;
  }

  function row(port: number): HTMLElement {
    const link = links.get(port);
    const state = !session().ports?.includes(port) ? "Nothing listens here yet" : session().state === "running" ? "Listening" : "Opening it wakes the session";
    const copy = async () => {
      const { url, expires_at } = await makeLink(port);
      await copyLink("Preview link", url, `Anyone who has it can use port ${port} until ${clockTime(expires_at)}.`);
    };
    return box(
      "row tall",
      icon("window"),
      box(
        "grow stack",
        text("strong", `Port ${port}`),
        // The link also serves where the browser has blocked the new tab.
        link ? element("a", { href: link.url, target: "_blank", rel: "noopener noreferrer" }, new URL(link.url).host) : text("dim", state),
      ),
      button("Copy link", copy),
      button("Open", async () => openTab((await makeLink(port)).url), { icon: "open" }),
    );
  }

  function update(): void {
    const ports = [...new Set([...(session().ports ?? []), ...links.keys()])].sort((a, b) => a - b);
    const none = blank("window", "No server is listening", "Start one in the terminal, and its port shows here.", element("code", {}, "python3 -m http.server 8000"));
    redraw(list, ports.length > 0 ? ports.map(row) : [none]);
  }

  const about = "Each port has an address of its own, which works for an hour for whoever has the link.";
  return { element: box("view", heading("Previews", about, inlineForm(other, "Add port", (port) => makeLink(Number(port)))), list), update };
}
