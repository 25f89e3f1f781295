import { defineConfig } from "vitest/config";

// go:embed needs dist to hold a file in a fresh clone, so the build puts back the one it clears.
const keepDist = {
  name: "keep-dist",
  generateBundle() {
    this.emitFile({ type: "asset", fileName: ".keep", source: "" });
  },
};

export default defineConfig({
  root: "app",
  plugins: [keepDist],
  // The content security policy allows no data: addresses, so nothing is inlined.
  build: { outDir: "../dist", emptyOutDir: true, assetsInlineLimit: 0, target: "es2022" },
  // The tests' own timers are fake, so the limits in real time only have to catch a hang.
  test: { root: ".", include: ["{app,client}/test/*.test.ts"], testTimeout: 60_000, hookTimeout: 60_000 },
});
