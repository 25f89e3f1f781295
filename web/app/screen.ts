import { FitAddon } from "@xterm/addon-fit";
import { Unicode11Addon } from "@xterm/addon-unicode11";
import { WebLinksAddon } from "@xterm/addon-web-links";
import { Terminal } from "@xterm/xterm";
import type { Size } from "../client/index.js";
import { attempt } from "./controls.js";
import { byId, element } from "./dom.js";
import { Search } from "./search.js";
import { darkMode, pageStyle, terminalTheme } from "./theme.js";
import { showToast } from "./toast.js";

const largest: Size = { cols: 1000, rows: 500 };

interface ScreenHandlers {
  onFit(size: Size): void;
  /** The keyboard wants out of the terminal. */
  onLeave(): void;
  onLink(address: string): void;
}

/** The terminal emulator on the page. Its size is the server's to set; this reports the size that would fit. */
export class Screen {
  readonly #frame = byId("terminal");
  readonly search = new Search(() => this.focus());
  readonly #handlers: ScreenHandlers;
  #shown: { terminal: Terminal; fit: FitAddon } | undefined;
  #fitted: Size = { cols: 80, rows: 24 };

  constructor(handlers: ScreenHandlers) {
    this.#handlers = handlers;
    const refit = () => {
      const before = this.#fitted;
      const { cols, rows } = this.fittedSize();
      if (cols !== before.cols || rows !== before.rows) handlers.onFit({ cols, rows });
    };
    // The border box ignores scroll bars, so adopting another viewer's size is never answered with ours.
    new ResizeObserver(refit).observe(this.#frame, { box: "border-box" });
    darkMode.addEventListener("change", () => {
      if (this.#shown) this.#shown.terminal.options.theme = terminalTheme();
    });
  }

  /** Shows a blank terminal in place of the last, so that nothing of one process reaches another. */
  open(readOnly: boolean): Terminal {
    this.clear();
    const terminal = new Terminal({
      allowProposedApi: true, // for the Unicode version, and to mark what a search finds
      disableStdin: readOnly,
      fontFamily: pageStyle("--mono"),
      fontSize: matchMedia("(max-width: 760px)").matches ? 12 : 14,
      lineHeight: 1.1,
      minimumContrastRatio: 3,
      scrollback: 5000, // a repaint brings back the last 1,000
      theme: terminalTheme(),
    });
    const fit = new FitAddon();
    terminal.loadAddon(fit);
    terminal.loadAddon(new Unicode11Addon());
    terminal.unicode.activeVersion = "11";
    terminal.loadAddon(new WebLinksAddon((_, address) => this.#handlers.onLink(address)));
    terminal.attachCustomKeyEventHandler((event) => !this.#shortcut(event));
    terminal.onCursorMove(() => this.#revealCursor(terminal));
    terminal.onResize(() => requestAnimationFrame(() => this.#revealCursor(terminal)));
    terminal.open(this.#frame.appendChild(element("div")));
    this.#shown = { terminal, fit };
    this.search.use(terminal);
    const { cols, rows } = this.fittedSize();
    terminal.resize(cols, rows);
    return terminal;
  }

  clear(): void {
    this.search.use(undefined);
    this.#shown?.terminal.dispose();
    this.#shown = undefined;
    this.#frame.replaceChildren();
  }

  focus(): void {
    this.#shown?.terminal.focus();
  }

  async copy(): Promise<void> {
    const selection = this.#shown?.terminal.getSelection();
    if (!selection) return showToast("note", "Select some text first.");
    // Over plain HTTP there is no navigator.clipboard.
    if (!document.execCommand("copy")) await navigator.clipboard.writeText(selection);
  }

  async paste(): Promise<void> {
    const terminal = this.#shown?.terminal;
    try {
      terminal?.paste(await navigator.clipboard.readText());
    } catch {
      showToast("note", "This browser lets only the keyboard paste: press Ctrl+Shift+V, or ⌘V on a Mac.");
    }
  }

  fittedSize(): Size {
    // Measure without the scroll bars that the size being replaced may have caused.
    this.#frame.style.overflow = "hidden";
    const size = this.#shown?.fit.proposeDimensions();
    this.#frame.style.overflow = "";
    if (size?.cols && size.rows) {
      this.#fitted = { cols: Math.min(size.cols, largest.cols), rows: Math.min(size.rows, largest.rows) };
    }
    return this.#fitted;
  }

  /** Returns whether the key is the page's. Pasting is the browser's own. */
  #shortcut(event: KeyboardEvent): boolean {
    const shortcuts: Record<string, () => unknown> = {
      arrowup: () => this.#handlers.onLeave(),
      f: () => this.search.open(),
      c: () => this.copy(),
    };
    const shortcut = event.ctrlKey && event.shiftKey ? shortcuts[event.key.toLowerCase()] : undefined;
    if (!shortcut) return false;
    event.preventDefault();
    if (event.type === "keydown") void attempt(shortcut);
    return true;
  }

  /** Keeps the cursor's row in view when another viewer has made the terminal taller than the window. */
  #revealCursor(terminal: Terminal): void {
    if (terminal !== this.#shown?.terminal || terminal.rows <= this.#fitted.rows) return;
    const { scrollHeight, scrollTop, clientHeight } = this.#frame;
    const rowHeight = scrollHeight / terminal.rows;
    const top = terminal.buffer.active.cursorY * rowHeight;
    this.#frame.scrollTop = Math.min(top, Math.max(scrollTop, top + rowHeight - clientHeight));
  }
}
