import js from "@eslint/js";
import typescript from "typescript-eslint";

export default [
  { ignores: ["**/dist", "client/schema.ts"] },
  js.configs.recommended,
  ...typescript.configs.recommended,
  ...typescript.configs.recommendedTypeCheckedOnly.map((config) => ({
    ...config,
    files: ["{app,app/views,client}/*.ts"],
    languageOptions: { ...config.languageOptions, parserOptions: { projectService: true } },
  })),
  // The browser tests run in Node and hand functions to the page.
  {
    files: ["{e2e,examples}/**/*.js"],
    languageOptions: {
      globals: Object.fromEntries(
        ["addEventListener", "console", "document", "fetch", "navigator", "TextDecoder", "URL", "URLSearchParams", "WebSocket", "window"].map(
          (name) => [name, "readonly"],
        ),
      ),
    },
  },
  // The kernel for JavaScript cells, in vmhost.
  {
    files: ["**/*.cjs"],
    languageOptions: { sourceType: "commonjs" },
    rules: { "@typescript-eslint/no-require-imports": "off" },
  },
  {
    rules: {
      eqeqeq: "error",
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
          property,
          message: "Text from users and guests stays text: use textContent or append.",
        })),
      ],
    },
  },
];
