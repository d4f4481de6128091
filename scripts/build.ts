import { execFileSync } from "node:child_process";
import { chmodSync, copyFileSync, rmSync } from "node:fs";
import { build } from "esbuild";
import { buildBundle, buildQuickCommand, COMMON } from "./bundle.js";
import { unpackOnnxRuntimeNode } from "./onnxruntime-node.js";
import { embedOnnxRuntime, writeNotices } from "./third-party.js";
import { writeTraceList } from "./trace-list.js";

/** Those that src/cli/dispatch.ts loads from the library. */
const COMMANDS_APART = ["doctor", "top", "serve", "container", "container-args", "cdi", "infer", "compile", "conform"];

/** Before version 24, Node defines these only in its main realm, and Vitest can run tests in another. */
const DISPOSE_SYMBOLS =
  'Symbol.dispose ??= Symbol.for("nodejs.dispose"); Symbol.asyncDispose ??= Symbol.for("nodejs.asyncDispose");';

async function buildLibrary(): Promise<void> {
  const entryPoints = [
    "src/index.ts",
    "src/nn.ts",
    "src/conformance.ts",
    "src/doctor/diagnose.ts",
    "src/compute/device/lease-worker.ts",
    "src/compute/drivers/veda/card/veda-worker.ts",
    "src/cli/hints/hint.ts",
    "src/**/slice-*.ts",
    ...COMMANDS_APART.map((name) => `src/cli/commands/${name}.ts`),
  ];
  await build({
    ...COMMON,
    entryPoints,
    entryNames: "[name]",
    outdir: "dist",
    format: "esm",
    splitting: true,
    banner: { js: DISPOSE_SYMBOLS },
  });
  execFileSync("node_modules/.bin/tsc", ["--project", "tsconfig.build.json"], { stdio: "inherit" });
}

/** A program is one function for launcher.cjs to call. Each module in it is still evaluated only on demand. */
async function buildProgram(name: string, entry: string): Promise<void> {
  await buildBundle(`dist/${name}`, entry);
  copyFileSync("scripts/launcher.cjs", `dist/${name}.cjs`);
  chmodSync(`dist/${name}.cjs`, 0o755);
}

unpackOnnxRuntimeNode();
rmSync("dist", { recursive: true, force: true });
await buildLibrary();
await buildProgram("chipmux", "src/cli/main.ts");
for (const command of ["ls", "run", "jobs", "usage"]) await buildQuickCommand(command);
await buildProgram("helper", "src/job/helper-main.ts");
await buildProgram("heir", "src/job/heir-main.ts");
await buildProgram("slice-agent", "src/slice/host/agent-main.ts");
await buildProgram("slice-guard", "src/slice/host/guard-main.ts");
embedOnnxRuntime();
writeNotices();
writeTraceList();
