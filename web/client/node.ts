// The package as Node imports it. Node has a WebSocket of its own only from version 22.

import { WebSocket } from "ws";
import { Client as PortableClient, type ClientOptions } from "./client.js";
import { packFolder } from "./context.js";
import { pack } from "./pack.js";
import { unpack } from "./unpack.js";

export * from "./index.js";

/** Berth's API. Every failure is a BerthError. */
export class Client extends PortableClient {
  constructor(options: ClientOptions = {}) {
    super({ WebSocket, packFolder, folders: { pack, unpack }, ...options });
  }
}
