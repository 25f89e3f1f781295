import { SearchAddon } from "@xterm/addon-search";
import type { Terminal } from "@xterm/xterm";
import { byId } from "./dom.js";
import { pageStyle } from "./theme.js";

/** The box that finds text in the terminal and its scrollback. */
export class Search {
  readonly #box = byId("search");
  readonly #field = byId<HTMLInputElement>("search-text");
  #addon: SearchAddon | undefined;

  constructor(onClose: () => void) {
    const close = () => {
      this.#hide();
      onClose();
    };
    this.#field.oninput = () => this.#find("findPrevious", true);
    this.#field.onkeydown = ({ key, shiftKey }) => {
      if (key === "Enter") this.#find(shiftKey ? "findNext" : "findPrevious");
    };
    this.#box.onkeydown = ({ key }) => {
      if (key === "Escape") close();
    };
    byId("search-previous").onclick = () => this.#find("findPrevious");
    byId("search-next").onclick = () => this.#find("findNext");
    byId("search-close").onclick = close;
  }

  /** Makes this the terminal that is searched. */
  use(terminal: Terminal | undefined): void {
    this.#hide();
    this.#addon = terminal && new SearchAddon();
    if (!this.#addon) return;
    terminal?.loadAddon(this.#addon);
    this.#addon.onDidChangeResults(({ resultIndex, resultCount }) => {
      const count = resultIndex < 0 ? `${resultCount} found` : `${resultIndex + 1} of ${resultCount}`;
      byId("search-count").textContent = resultCount > 0 ? count : "No match";
    });
  }

  open(): void {
    this.#box.hidden = false;
    this.#field.focus();
    this.#field.select();
  }

  #hide(): void {
    this.#box.hidden = true;
    this.#addon?.clearDecorations();
    byId("search-count").textContent = "";
  }

  #find(direction: "findNext" | "findPrevious", incremental = false): void {
    const [match, active] = [pageStyle("--match"), pageStyle("--busy")];
    this.#addon?.[direction](this.#field.value, {
      incremental,
      decorations: { matchBackground: match, matchOverviewRuler: match, activeMatchBorder: active, activeMatchColorOverviewRuler: active },
    });
    if (!this.#field.value) byId("search-count").textContent = "";
  }
}
