import type { FileInfo } from "../../client/index.js";
import { attempt, blank, box, button, failure, iconButton, loading, text } from "../controls.js";
import { ask, field } from "../dialog.js";
import { element } from "../dom.js";
import { icon } from "../icons.js";
import { describeBytes, describeTime } from "../words.js";
import { download, droppedFiles, upload, type Upload } from "./transfer.js";
import type { Context, View } from "./view.js";

const home = "/workspace";
const maxListed = 2000;

export function filesView({ handle, session, signal }: Context): View {
  const { files } = handle;
  const crumbs = element("nav", { className: "crumbs grow", ariaLabel: "Folder" });
  const content = box("list");
  const picker = element("input", { type: "file", multiple: true, hidden: true });
  const bar = box(
    "heading",
    crumbs,
    iconButton("refresh", "Refresh", () => show(folder)),
    button("New folder", makeFolder),
    button("Upload", () => picker.click(), { icon: "upload", className: "primary" }),
  );
  const note = element("p", { className: "aside" }, "Drop files or folders here to upload them.");
  const view = box("view files", bar, content, note, picker);
  let folder = home;
  let entries: FileInfo[] = [];
  let listings = 0;
  let shownState = "";

  const within = (name: string) => `${folder.replace(/\/$/, "")}/${name}`;

  async function show(path: string): Promise<void> {
    // An upload may end after the session has fallen asleep, and listing would wake it.
    if (signal.aborted || session().state !== "running") return;
    const listing = ++listings;
    const hadFocus = view.contains(document.activeElement);
    if (path !== folder || entries.length === 0) content.replaceChildren(loading("Reading the folder"));
    [folder, entries] = [path, []];
    const names = path.split("/").filter(Boolean);
    const crumb = (name: string, depth: number) => button(name, () => show(`/${names.slice(0, depth).join("/")}`), { className: "quiet" });
    crumbs.replaceChildren(...["/", ...names].map(crumb));
    try {
      const found: FileInfo[] = [];
      for await (const entry of files.list(path, { signal })) if (found.push(entry) === maxListed) break;
      if (listing !== listings) return;
      entries = found.sort((a, b) => Number(b.type === "folder") - Number(a.type === "folder"));
      content.replaceChildren(...entries.map(row));
      if (entries.length === 0) content.append(blank("folder", "This folder is empty", "What you upload or make in the terminal shows here."));
      if (entries.length === maxListed) content.append(box("row dim", `Only the first ${maxListed} entries are shown.`));
    } catch (thrown) {
      if (listing === listings) content.replaceChildren(failure("This folder cannot be read", thrown, button("Try again", () => show(path))));
    }
    if (hadFocus && document.activeElement === document.body) crumbs.querySelector<HTMLElement>(":scope > :last-child")?.focus();
  }

  function row(entry: FileInfo): HTMLElement {
    const path = within(entry.name);
    const isFolder = entry.type === "folder";
    const open = async () => {
      // With a slash at its end, a link is followed.
      const leadsToFolder = entry.type === "symlink" && (await files.stat(`${path}/.`).catch(() => undefined))?.type === "folder";
      return isFolder || leadsToFolder ? show(path) : download(files, path, entry);
    };
    const remove = async () => {
      const about = isFolder ? "The folder and everything in it are gone for good." : "It is gone for good.";
      const run = () => files.remove(path, { recursive: isFolder });
      if (await ask({ title: `Delete ${entry.name}?`, about, confirm: "Delete", dangerous: true, run })) await show(folder);
    };
    return box(
      `row ${entry.type}`,
      icon(isFolder ? "folder" : entry.type === "symlink" ? "link" : "file"),
      box("grow", button(entry.name, open, { className: "plain" }), text("dim", entry.target ? ` → ${entry.target}` : "")),
      text("dim size", entry.type === "file" ? describeBytes(entry.size) : ""),
      text("dim when", describeTime(entry.modified_at)),
      iconButton("download", `Download ${entry.name}`, () => download(files, path, entry)),
      iconButton("trash", `Delete ${entry.name}`, remove),
    );
  }

  async function makeFolder(): Promise<void> {
    const name = element("input", { required: true, autocomplete: "off" });
    const run = () => files.mkdir(within(name.value.trim()));
    if (await ask({ title: "New folder", about: `In ${folder}`, fields: [field("Name", name)], confirm: "Create", run })) await show(folder);
  }

  async function send(uploads: Upload[]): Promise<void> {
    try {
      await upload(files, folder, uploads);
    } finally {
      await show(folder);
    }
  }

  picker.onchange = () => {
    const uploads = [...(picker.files ?? [])].map((file) => ({ path: file.name, file }));
    picker.value = "";
    void attempt(() => send(uploads));
  };
  view.ondragover = (event) => {
    event.preventDefault();
    view.classList.toggle("dropping", !bar.hidden);
  };
  view.ondragleave = () => view.classList.remove("dropping");
  view.ondrop = (event) => {
    event.preventDefault();
    view.classList.remove("dropping");
    const { dataTransfer } = event;
    if (dataTransfer && !bar.hidden) void attempt(async () => send(await droppedFiles(dataTransfer)));
  };

  function update(): void {
    const { state } = session();
    if (state === shownState) return;
    shownState = state;
    bar.hidden = note.hidden = state !== "running";
    if (state === "running") return void show(folder);
    listings++;
    entries = [];
    const wake = button("Wake and show files", () => handle.resume(), { className: "primary" });
    if (state === "crashed") content.replaceChildren(blank("alert", "This session has crashed", "Restore it from the terminal to see its files."));
    else if (state === "resuming") content.replaceChildren(loading("Waking the session"));
    else content.replaceChildren(blank("moon", "This session is asleep", "Its files are safe. Reading them takes a running machine.", wake));
  }

  return { element: view, update };
}
