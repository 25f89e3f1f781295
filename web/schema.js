// Writes client/schema.ts, the API's types, from protocol/openapi.yaml. It is not committed, so it cannot go stale.

import { readFileSync, statSync, writeFileSync } from "node:fs";
import { URL } from "node:url";

const spec = new URL("../protocol/openapi.yaml", import.meta.url);
const output = new URL("client/schema.ts", import.meta.url);
const changed = (file) => statSync(file, { throwIfNoEntry: false })?.mtimeMs ?? 0;

if (changed(output) <= Math.max(changed(spec), changed(new URL(import.meta.url)))) {
  const [{ load }, { default: generate, astToString }] = await Promise.all([import("js-yaml"), import("openapi-typescript")]);
  const { openapi, info, components } = load(readFileSync(spec, "utf8"));
  const types = await generate(JSON.stringify({ openapi, info, paths: {}, components: { schemas: components.schemas } }), {
    defaultNonNullable: false,
    rootTypes: true,
    rootTypesNoSchemaPrefix: true,
  });
  writeFileSync(output, `// Generated from protocol/openapi.yaml by web/schema.js.\n\n${astToString(types)}`);
}
