// The part of Node's file system that the SDK uses. The package does without Node's types, as browsers do.
declare module "node:fs" {
  namespace fs {
    interface Stats {
      size: number;
      mode: number;
      mtimeMs: number;
      isFile(): boolean;
      isDirectory(): boolean;
      isSymbolicLink(): boolean;
    }
    function existsSync(path: string): boolean;
    /** From Node 19.8. */
    const openAsBlob: ((path: string) => Promise<Blob>) | undefined;
    function createReadStream(path: string, options: { end: number; highWaterMark: number }): AsyncIterable<Uint8Array>;
    const promises: {
      realpath(path: string): Promise<string>;
      mkdir(path: string, options: { mode?: number; recursive?: boolean }): Promise<unknown>;
      writeFile(path: string, data: AsyncIterable<Uint8Array>, options: { flag: string; mode: number }): Promise<void>;
      symlink(target: string, path: string): Promise<void>;
      chmod(path: string, mode: number): Promise<void>;
      utimes(path: string, accessed: Date, modified: Date): Promise<void>;
      rename(path: string, to: string): Promise<void>;
      rm(path: string, options: { force: boolean }): Promise<void>;
      stat(path: string): Promise<Stats>;
      lstat(path: string): Promise<Stats>;
      readdir(path: string): Promise<string[]>;
      readlink(path: string): Promise<string>;
      readFile(path: string): Promise<Uint8Array<ArrayBuffer>>;
    };
  }
  export default fs;
}

declare module "node:path" {
  export const sep: string;
  export function basename(path: string): string;
  export function dirname(path: string): string;
}
