import { execFileSync } from "node:child_process";
import { chmodSync, copyFileSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { setFlagsFromString } from "node:v8";
import { Script } from "node:vm";
import { type BuildOptions, build } from "esbuild";
import { embedOnnxRuntime, writeNotices } from "./third-party.js";

const COMMON: BuildOptions = { bundle: true, platform: "node", target: "node20", logLevel: "warning" };
/** Those that src/cli/dispatch.ts loads from the library. */
const COMMANDS_APART = ["doctor", "top", "serve", "container", "container-args", "cdi", "infer", "compile", "conform"];

async function buildLibrary(): Promise<void> {
  const entryPoints = [
    "src/index.ts",
    "src/conformance.ts",
    "src/doctor/diagnose.ts",
    "src/compute/device/claim-worker.ts",
    "src/compute/drivers/veda/card/veda-worker.ts",
    "src/**/slice-*.ts",
    ...COMMANDS_APART.map((name) => `src/cli/commands/${name}.ts`),
  ];
  await build({ ...COMMON, entryPoints, entryNames: "[name]", outdir: "dist", format: "esm", splitting: true });
  execFileSync("node_modules/.bin/tsc", ["--project", "tsconfig.build.json"], { stdio: "inherit" });
}

/** A program is one function for launcher.cjs to call. Each module in it is still evaluated only on demand. */
async function buildProgram(name: string, entry: string): Promise<void> {
  await buildBundle(name, entry);
  copyFileSync("scripts/launcher.cjs", `dist/${name}.cjs`);
  chmodSync(`dist/${name}.cjs`, 0o755);
}

/** The command with only one of its subcommands, since loading code takes longer than running it. */
function buildQuickCommand(command: string): Promise<void> {
  const others = readdirSync("src/cli/commands").filter((file) => file !== `${command}.ts`);
  const external = others.map((file) => `./commands/${file.replace(/ts$/, "js")}`);
  return buildBundle(`chipmux.${command}`, "src/cli/main.ts", external);
}

async function buildBundle(name: string, entry: string, external: string[] = []): Promise<void> {
  const bundle = `dist/${name}.bundle`;
  await build({
    ...COMMON,
    entryPoints: [entry],
    outfile: `${bundle}.js`,
    format: "cjs",
    external,
    // Also drops the comments, whose text is not all ASCII.
    minify: true,
    define: { "import.meta.filename": "__filename", "import.meta.dirname": "__dirname" },
    banner: { js: "(function (require, __filename, __dirname, launcherImport) {" },
    footer: { js: "})" },
  });
  writeFileSync(
    `${bundle}.${process.version}-${process.arch}.cache`,
    compileEagerly(readFileSync(`${bundle}.js`, "latin1")),
  );
}

/** The flag is put back before the cache is made, because a cache is valid only under the flags that it records. */
function compileEagerly(source: string): Buffer {
  setFlagsFromString("--no-lazy");
  const script = new Script(source);
  setFlagsFromString("--lazy");
  return script.createCachedData();
}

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
