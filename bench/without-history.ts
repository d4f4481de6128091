import { copyFileSync, mkdirSync, symlinkSync } from "node:fs";
import { resolve } from "node:path";
import type { Plugin } from "esbuild";
import { buildQuickCommand } from "../scripts/bundle.js";

// Builds `run` into the named folder as it would be with no history: without the two writers and all that they load.

const contents = `
  export class LeaseMeter { tick() {} stop() {} }
  export class JobRecorder { static submit = (_, id) => ({ id, attempts: 0, start() {}, finish() {}, cancelledBy() {} }) }
  export function stateAfter() {}`;
const withoutWriters: Plugin = {
  name: "without writers",
  setup: (build) => build.onLoad({ filter: /history\/(job-recorder|lease-meter)\.ts$/ }, () => ({ contents })),
};

const folder = process.argv[2] as string;
mkdirSync(`${folder}/dist`, { recursive: true });
for (const name of ["node_modules", "python"]) symlinkSync(resolve(name), `${folder}/${name}`);
copyFileSync("dist/chipmux.cjs", `${folder}/dist/chipmux.cjs`);
await buildQuickCommand("run", `${folder}/dist`, { plugins: [withoutWriters] });
