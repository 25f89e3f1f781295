// Files on their way between the browser and a session.

import { BerthError, type FileInfo, type Files } from "../../client/index.js";
import { ask } from "../dialog.js";
import { save } from "../dom.js";
import { showToast } from "../toast.js";
import { describeBytes } from "../words.js";

/** A download is held by the browser until it is whole. */
const maxDownloadBytes = 512 << 20;
const maxUploads = 1000;

export interface Upload {
  /** From the folder that it goes to. */
  path: string;
  /** Absent for a folder. */
  file?: File;
}

/** Saves a file, or a folder as a tar. */
export async function download(files: Files, path: string, { name, type, size }: FileInfo): Promise<void> {
  const tooLarge = new BerthError("too_large", `${name} is over ${describeBytes(maxDownloadBytes)}. Fetch it with berth cp.`);
  if (size > maxDownloadBytes) throw tooLarge;
  showToast("progress", `Downloading ${name}`);
  const parts: Uint8Array[] = [];
  let bytes = 0;
  for await (const part of type === "folder" ? files.downloadArchive(path) : files.stream(path)) {
    if ((bytes += part.length) > maxDownloadBytes) throw tooLarge;
    parts.push(part);
  }
  // With this type, the browser never shows a guest's file as a page of the console's origin.
  save(new Blob(parts as BlobPart[], { type: "application/octet-stream" }), type === "folder" ? `${name}.tar` : name);
  showToast("note", `Downloaded ${name}, ${describeBytes(bytes)}.`);
}

/** Uploads into a folder, after asking if that would replace something. */
export async function upload(files: Files, folder: string, uploads: Upload[]): Promise<void> {
  if (uploads.length === 0) return;
  if (uploads.length > maxUploads) throw tooMany();
  const names = new Set(uploads.map(({ path }) => path.split("/")[0]));
  const taken: string[] = [];
  for await (const { name } of files.list(folder)) if (names.has(name)) taken.push(name);
  const title = `Replace ${taken.length === 1 ? taken[0] : `${taken.length} entries`}?`;
  const about = "Files of the same name in this folder are overwritten.";
  if (taken.length > 0 && !(await ask({ title, about, confirm: "Replace", dangerous: true }))) return;

  for (const [done, { path, file }] of uploads.entries()) {
    showToast("progress", `Uploading ${path} (${done + 1} of ${uploads.length})`);
    try {
      await (file ? files.write(`${folder}/${path}`, file) : files.mkdir(`${folder}/${path}`));
    } catch (thrown) {
      const { code, message } = BerthError.from(thrown);
      throw new BerthError(code, `The upload stopped at ${path}, after ${done} of ${uploads.length}: ${message}`);
    }
  }
  showToast("note", `Uploaded ${names.size === 1 ? [...names][0] : `${names.size} entries`}.`);
}

/** Returns what was dropped, with everything in its folders. It must be called during the drop. */
export async function droppedFiles(dropped: DataTransfer): Promise<Upload[]> {
  const uploads: Upload[] = [];
  const pending: FileSystemEntry[] = [];
  for (const item of dropped.items) {
    const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
    if (entry?.isDirectory) pending.push(entry);
    else if (file) uploads.push({ path: file.name, file });
  }
  for (const entry of pending) {
    const path = entry.fullPath.slice(1);
    if (entry.isFile) {
      uploads.push({ path, file: await new Promise<File>((resolve, reject) => (entry as FileSystemFileEntry).file(resolve, reject)) });
      continue;
    }
    uploads.push({ path });
    const reader = (entry as FileSystemDirectoryEntry).createReader();
    const read = () => new Promise<FileSystemEntry[]>((resolve, reject) => reader.readEntries(resolve, reject));
    for (let batch = await read(); batch.length > 0; batch = await read()) {
      if (pending.push(...batch) > maxUploads) throw tooMany();
    }
  }
  return uploads;
}

function tooMany(): BerthError {
  return new BerthError("limit_exceeded", `Nothing was uploaded: that is over ${maxUploads} files and folders. Send them with berth cp.`);
}
