import type { Snapshot } from "../../client/index.js";
import { takeSnapshot } from "../actions.js";
import { blank, box, button, failure, heading, iconButton, loading, text } from "../controls.js";
import { ask } from "../dialog.js";
import { icon } from "../icons.js";
import { describeTime } from "../words.js";
import type { Context, View } from "./view.js";

export function snapshotsView({ client, handle, session, startFrom }: Context): View {
  const list = box("list", loading("Reading the snapshots"));

  async function show(): Promise<void> {
    try {
      const snapshots: Snapshot[] = [];
      for await (const snapshot of client.snapshots.list({ session: handle.id })) snapshots.push(snapshot);
      list.replaceChildren(...snapshots.sort((a, b) => Date.parse(b.created_at) - Date.parse(a.created_at)).map(row));
      if (snapshots.length === 0) list.append(blank("camera", "No snapshots yet", "Take one before a risky change, or to start many sessions alike."));
    } catch (thrown) {
      list.replaceChildren(failure("The snapshots cannot be read", thrown, button("Try again", show)));
    }
  }

  function row({ name, created_at, files_only }: Snapshot): HTMLElement {
    const facts = [
      describeTime(created_at),
      files_only && "files only",
      name === session().kept_snapshot && "kept by Berth, since the session did not go on from it",
    ];
    const rollBack = () =>
      ask({
        title: `Roll back to ${name}?`,
        about: `Everything that this session has done since ${describeTime(created_at)} is lost.`,
        confirm: "Roll back",
        dangerous: true,
        run: () => handle.rollback(name),
      });
    const remove = async () => {
      const about = "Sessions that were started from it go on working.";
      if (await ask({ title: `Delete ${name}?`, about, confirm: "Delete", dangerous: true, run: () => client.snapshots.delete(name) })) await show();
    };
    return box(
      "row tall",
      icon("camera"),
      box("grow stack", text("strong", name), text("dim", facts.filter(Boolean).join(" · "))),
      button("Start a copy", () => startFrom(name)),
      button("Roll back", rollBack),
      iconButton("trash", `Delete ${name}`, remove),
    );
  }

  void show();
  const take = button("Take a snapshot", async () => (await takeSnapshot(handle)) && show(), { icon: "camera", className: "primary" });
  return { element: box("view", heading("Snapshots", "The memory and the disk of this session at an instant.", take), list) };
}
