import type { Refusal } from "../../client/index.js";
import { blank, box, button, heading, iconButton, inlineForm, text } from "../controls.js";
import { element, redraw } from "../dom.js";
import { icon } from "../icons.js";
import { clockTime } from "../share.js";
import { allowEntry, splitList } from "../words.js";
import type { Context, View } from "./view.js";

export function networkView({ handle, session, poll }: Context): View {
  const allowed = box("list");
  const refused = box("list");
  const host = element("input", { required: true, placeholder: "example.com", ariaLabel: "Host to allow", autocomplete: "off" });
  let changes: Promise<unknown> = Promise.resolve();

  /** An update replaces the whole list, so each waits for the last and starts from the list as it is then. */
  function change(edit: (allow: string[]) => string[]): Promise<void> {
    const next = changes.then(async () => {
      const { network } = await handle.get();
      await handle.update({ network: { allow: [...new Set(edit(network?.allow ?? []))] } });
      await poll();
    });
    changes = next.catch(() => undefined);
    return next;
  }

  const add = (entries: string[]) => change((allow) => [...allow, ...entries]);

  function allowedRow(entry: string): HTMLElement {
    const remove = () => change((allow) => allow.filter((other) => other !== entry));
    return box("row", icon("globe"), text("grow mono", entry), iconButton("close", `Remove ${entry}`, remove));
  }

  function refusedRow({ at, target, detail }: Refusal): HTMLElement {
    const entry = allowEntry(target);
    const row = box("row tall bad", icon("lock"), box("grow stack", text("mono", target), text("dim wrap", detail)), text("dim when", clockTime(at)));
    if (entry && session().network?.allow.includes(entry)) row.append(text("good", "Allowed now"));
    else if (entry) row.append(Object.assign(button("Allow", () => add([entry])), { ariaLabel: `Allow ${entry}` }));
    return row;
  }

  function update(): void {
    const { network, refusals = [] } = session();
    const closed = box("row dim", icon("lock"), "No host is allowed.");
    redraw(allowed, network?.allow.length ? network.allow.map(allowedRow) : [closed]);
    const none = blank("globe", "Nothing has been refused", "When the session tries a host that is not allowed, it shows here.");
    redraw(refused, refusals.length > 0 ? refusals.map(refusedRow).reverse() : [none]);
  }

  return {
    element: box(
      "view",
      heading("Allowed hosts", "Apart from package registries, the session can reach only these.", inlineForm(host, "Add host", (typed) => add(splitList(typed)))),
      allowed,
      heading("Refused lately", "Programs in the session chose these names. Allow only those that you know."),
      refused,
    ),
    update,
  };
}
