import { execFileSync } from "node:child_process";
import { chmodSync, rmSync } from "node:fs";
import { type BuildOptions, build } from "esbuild";

const common: BuildOptions = { bundle: true, platform: "node", target: "node20", outdir: "dist", logLevel: "warning" };

rmSync("dist", { recursive: true, force: true });

await build({ ...common, entryPoints: ["src/index.ts", "src/conformance.ts"], format: "esm", splitting: true });

// The programs are CommonJS, because Node's ES module loader would add a fifth to the start of every command.
await build({
  ...common,
  entryPoints: { chipmux: "src/cli/main.ts", helper: "src/job/helper-main.ts" },
  format: "cjs",
  outExtension: { ".js": ".cjs" },
  define: { "import.meta.url": "__filename" },
  banner: { js: "#!/usr/bin/env node" },
});
chmodSync("dist/chipmux.cjs", 0o755);

execFileSync("node_modules/.bin/tsc", ["--project", "tsconfig.build.json"], { stdio: "inherit" });
