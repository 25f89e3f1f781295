// The part of Node's file system that context.ts uses. The package does without Node's types, as browsers do.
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
    const promises: {
      stat(path: string): Promise<Stats>;
      lstat(path: string): Promise<Stats>;
      readdir(path: string): Promise<string[]>;
      readlink(path: string): Promise<string>;
      readFile(path: string): Promise<Uint8Array<ArrayBuffer>>;
    };
  }
  export default fs;
}
