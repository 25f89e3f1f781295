// Reads cases as JSON on stdin, and prints one difference for each: "" if there is none.
// A case is a size and steps. One terminal takes every step. At each repaint a
// second one, left in a mess, takes the repaint instead, and then the later steps.
const fs = require("fs");
const { newTerminal } = require("./terminal");

const mess =
  "old\r\n".repeat(10) +
  "\x1b]2;old\x07\x1b[?1049h\x1b[2;3r\x1b[?6;1003;1016;2004h\x1b[?7;25l\x1b[4;20h\x1b[3g\x1b[41m\x1b(0\x1b[3 qx\x1bP$qm";

// unfinishedBytes counts the bytes of a character that data ends in the middle of.
function unfinishedBytes(data) {
  for (let n = 1; n <= Math.min(3, data.length); n++) {
    const byte = data[data.length - n];
    if (byte >= 0xc0) return n < (byte >= 0xf0 ? 4 : byte >= 0xe0 ? 3 : 2) ? n : 0;
    if (byte < 0x80) break;
  }
  return 0;
}

const viewers = [];
let viewersInUse = 0;

class Viewer {
  constructor(size) {
    this.terminal = newTerminal(size);
    this.terminal.onTitleChange((title) => (this.title = title));
    this.terminal.onData((data) => (this.replies += data));
    this.terminal.onBell(() => (this.replies += "<bell>"));
    this.terminal.parser.registerOscHandler(52, () => Boolean((this.replies += "<clipboard>")));
  }

  // fresh returns a viewer as good as new. Making terminals is slow, so they are used again.
  static fresh(size) {
    const viewer = (viewers[viewersInUse++] ??= new Viewer(size));
    viewer.terminal._core._inputHandler.parse("\x18\x1bc\x1b[?25h\x1b[?12l\x1b[20l");
    viewer.terminal.resize(size.cols, size.rows);
    viewer.terminal.reset();
    return Object.assign(viewer, { title: "", replies: "", held: Buffer.alloc(0) });
  }

  // xterm.js loses a character when a write ends on its byte 0x80, so whole characters are written.
  write(bytes) {
    const data = Buffer.concat([this.held, bytes]);
    const end = data.length - unfinishedBytes(data);
    this.held = data.subarray(end);
    this.terminal._core._inputHandler.parse(data.subarray(0, end));
  }

  take(step) {
    if (step.size) this.terminal.resize(step.size.cols, step.size.rows);
    if (step.output) this.write(Buffer.from(step.output, "base64"));
  }

  // state lists what the terminal shows and remembers. What the public API lacks is read from its core.
  state() {
    const { buffer, modes, _core: core } = this.terminal;
    const charsets = core._charsetService;
    const state = [
      `title ${this.title}`,
      `${buffer.active.type} screen, cursor ${buffer.active.cursorX},${buffer.active.cursorY}`,
      `cursor hidden ${core.coreService.isCursorHidden}, blinking ${this.terminal.options.cursorBlink}`,
      `modes ${JSON.stringify([modes, core.coreService.decPrivateModes, this.terminal.options.convertEol])}`,
      `mouse encoding ${core.coreMouseService.activeEncoding}`,
      `pen ${styleOf(core._inputHandler.getAttrData())}`,
      `charset G${charsets.glevel} ${nameOf(charsets.charset)}`,
      ...this.screen("normal", core.buffers.normal, 0),
    ];
    // After some resizes xterm.js keeps lines above the alternate screen, by mistake.
    if (buffer.active.type === "alternate") state.push(...this.screen("alternate", core.buffers.alt, core.buffers.alt.ybase));
    return state;
  }

  screen(name, buffer, firstLine) {
    const { cols, rows } = this.terminal;
    const savedRow = Math.max(0, Math.min(buffer.savedY - buffer.ybase, rows - 1));
    const state = [
      `${name} region ${buffer.scrollTop}-${buffer.scrollBottom}, scrollback ${buffer.ybase - firstLine}`,
      `${name} saved ${Math.min(buffer.savedX, cols - 1)},${savedRow} ${styleOf(buffer.savedCurAttrData)} ${nameOf(buffer.savedCharset)}`,
      `${name} tabs ${Object.keys(buffer.tabs).filter((x) => x < cols)}`,
    ];
    const cell = this.terminal.buffer.active.getNullCell();
    for (let y = firstLine; y < buffer.ybase + rows; y++) {
      const line = buffer.lines.get(y);
      let text = `${name} line ${y - firstLine}${line.isWrapped ? " wrapped" : ""} `;
      for (let x = 0, previous; x < cols; x++) {
        line.loadCell(x, cell);
        const style = styleOf(cell);
        if (style !== previous) text += `<${style}>`;
        previous = style;
        const cropped = x === cols - 1 && cell.getWidth() === 2;
        const blank = name === "alternate" ? " " : "∅";
        text += (cropped ? blank : cell.getChars() || (cell.getWidth() ? blank : "")) + "|";
      }
      state.push(text);
    }
    return state;
  }
}

const nameOf = (charset) => (charset ? Object.values(charset).join("") : "ASCII");

const flags = ["Bold", "Dim", "Italic", "Blink", "Inverse", "Invisible", "Strikethrough", "Overline", "Protected"];

function styleOf(a) {
  if (a.isAttributeDefault()) return "";
  let style = flags.filter((flag) => a[`is${flag}`]()).join("");
  if (!a.isFgDefault()) style += ` fg ${a.getFgColorMode() >> 24}:${a.getFgColor()}`;
  if (!a.isBgDefault()) style += ` bg ${a.getBgColorMode() >> 24}:${a.getBgColor()}`;
  if (a.isUnderline()) style += ` underline ${a.getUnderlineStyle() || 1} ${a.hasExtendedAttrs() ? a.extended.underlineColor : 0}`;
  return style;
}

function difference(want, got) {
  const i = want.findIndex((line, i) => line !== got[i]);
  return i < 0 ? "" : `\n  stream:  ${want[i]}\n  repaint: ${got[i]}`;
}

function compare({ size, steps }) {
  viewersInUse = 0;
  const whole = Viewer.fresh(size);
  const latecomers = new Map();
  for (const [i, step] of steps.entries()) {
    for (const viewer of [whole, ...latecomers.values()]) viewer.take(step);
    if (!step.repaint) continue;
    const viewer = Viewer.fresh(whole.terminal);
    viewer.write(Buffer.from(mess));
    viewer.write(Buffer.from(step.repaint, "base64"));
    if (viewer.replies) return `repaint at step ${i} caused ${JSON.stringify(viewer.replies)}`;
    const found = difference(whole.state(), viewer.state());
    if (found) return `repaint at step ${i}:${found}`;
    latecomers.set(i, viewer);
  }
  const want = whole.state();
  for (const [i, viewer] of latecomers) {
    const found = difference(want, viewer.state());
    if (found) return `repaint at step ${i}, then the rest:${found}`;
  }
  return "";
}

const differences = JSON.parse(fs.readFileSync(0, "utf8")).map((script) => {
  try {
    return compare(script);
  } catch (error) {
    viewers.length = 0;
    return `xterm.js threw ${error}`;
  }
});
process.stdout.write(JSON.stringify(differences), () => process.exit());
