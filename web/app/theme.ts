import type { ITheme } from "@xterm/xterm";

const light: ITheme = {
  black: "#1d2529", red: "#b72c2c", green: "#15733a", yellow: "#8f5a00",
  blue: "#1f5fbf", magenta: "#8e3fb0", cyan: "#0f766e", white: "#c4cacc",
  brightBlack: "#66747a", brightRed: "#cf3a3a", brightGreen: "#1a8444", brightYellow: "#a06a00",
  brightBlue: "#2a6fd6", brightMagenta: "#a24fc7", brightCyan: "#0e837a", brightWhite: "#ffffff",
};

const dark: ITheme = {
  black: "#243139", red: "#f4776f", green: "#62d38b", yellow: "#e9b85c",
  blue: "#6cb0ff", magenta: "#cf9bf5", cyan: "#4fd1c0", white: "#c5d0d5",
  brightBlack: "#778992", brightRed: "#ff9c95", brightGreen: "#86e5a8", brightYellow: "#f7d087",
  brightBlue: "#94c6ff", brightMagenta: "#e0b9fb", brightCyan: "#7fe5d8", brightWhite: "#f4f8f9",
};

export const darkMode = matchMedia("(prefers-color-scheme: dark)");

/** Returns a custom property of style.css. */
export function pageStyle(name: string): string {
  return getComputedStyle(document.documentElement).getPropertyValue(name).trim();
}

/** Returns the terminal's colours, to match the page's. */
export function terminalTheme(): ITheme {
  return {
    ...(darkMode.matches ? dark : light),
    background: pageStyle("--screen"),
    foreground: pageStyle("--text"),
    cursor: pageStyle("--accent"),
    cursorAccent: pageStyle("--screen"),
    selectionBackground: `${pageStyle("--accent")}44`,
  };
}
