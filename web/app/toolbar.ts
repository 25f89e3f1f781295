import { onPress, TabList } from "./controls.js";
import { ask } from "./dialog.js";
import { byId, save } from "./dom.js";
import type { Screen } from "./screen.js";
import type { Visit } from "./visit.js";

/** The tabs of a session's terminals, and the tools for the one on the screen. */
export class Toolbar {
  readonly #tabs: TabList;
  #visit: Visit | undefined;

  constructor(screen: Screen) {
    this.#tabs = new TabList(byId("tabs"), (id) => (id === this.#visit?.terminal ? screen.focus() : this.#visit?.openTerminal(id)));
    const on = (id: string, action: (visit: Visit, terminal: string) => unknown) =>
      onPress(byId(id), () => {
        screen.focus();
        return this.#visit && action(this.#visit, this.#visit.terminal ?? "");
      });
    on("new-terminal", (visit) => visit.newTerminal());
    on("find", () => screen.search.open());
    on("copy", () => screen.copy());
    on("paste", () => screen.paste());
    on("recording", async ({ handle }, terminal) => save(await handle.processes.recording(terminal), `${handle.id}-${terminal}.cast`));
    on("end-terminal", ({ handle }, terminal) =>
      ask({
        title: `End ${terminal}?`,
        about: "Its shell and everything started from it are stopped.",
        confirm: "End",
        dangerous: true,
        run: () => handle.processes.kill(terminal),
      }),
    );
  }

  focus(): void {
    this.#tabs.focus();
  }

  render(visit: Visit | undefined): void {
    this.#visit = visit;
    const readOnly = visit?.socket.readOnly ?? true;
    byId("toolbar").classList.toggle("empty", !visit?.socket.session);
    byId("tools").hidden = !visit?.terminal;
    for (const id of ["new-terminal", "paste", "end-terminal"]) byId(id).hidden = readOnly;
    this.#tabs.render((visit?.terminals ?? []).map((id) => ({ id, label: [id] })), visit?.terminal);
  }
}
