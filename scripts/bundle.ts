import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { setFlagsFromString } from "node:v8";
import { Script } from "node:vm";
import { type BuildOptions, build } from "esbuild";
import { packageVersion } from "../src/common/package.js";

export const COMMON: BuildOptions = {
  bundle: true,
  platform: "node",
  target: "node20",
  logLevel: "warning",
  define: { BUILT_VERSION: JSON.stringify(packageVersion()) },
};

/** The command with only one of its subcommands, since loading code takes longer than running it. */
export function buildQuickCommand(command: string, folder = "dist", options: BuildOptions = {}): Promise<void> {
  const others = readdirSync("src/cli/commands").filter((file) => file !== `${command}.ts`);
  const external = others.map((file) => `./commands/${file.replace(/ts$/, "js")}`);
  return buildBundle(`${folder}/chipmux.${command}`, "src/cli/main.ts", { ...options, external });
}

export async function buildBundle(stem: string, entry: string, options: BuildOptions = {}): Promise<void> {
  // Not `.js`, which a file tracer would take for a module and try to follow.
  const bundle = `${stem}.bundle`;
  await build({
    ...COMMON,
    entryPoints: [entry],
    outfile: bundle,
    format: "cjs",
    ...options,
    // Also drops the comments, whose text is not all ASCII.
    minify: true,
    define: { ...COMMON.define, "import.meta.filename": "__filename", "import.meta.dirname": "__dirname" },
    banner: { js: "(function (require, __filename, __dirname, launcherImport) {" },
    footer: { js: "})" },
  });
  writeFileSync(`${bundle}.${process.version}-${process.arch}.cache`, compileEagerly(readFileSync(bundle, "latin1")));
}

/** The flag is put back before the cache is made, because a cache is valid only under the flags that it records. */
function compileEagerly(source: string): Buffer {
  setFlagsFromString("--no-lazy");
  const script = new Script(source);
  setFlagsFromString("--lazy");
  return script.createCachedData();
}
