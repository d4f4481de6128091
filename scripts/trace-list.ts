import { appendFileSync, readdirSync, statSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { ortLibraryPath } from "../src/compute/drivers/ort/library.js";
import { koffiPackage } from "../src/host/native.js";

/** It is CommonJS, but older tracers do not look into a file that ends in `.cjs`. */
const LIST = "dist/chipmux-files.js";
/** The tracer works this out for its own host. */
const ARCH = `\${arch()}`;
const KOFFI_FILES = ["index.js", `linux_${ARCH}/koffi.node`, `musl_${ARCH}/koffi.node`];

const filesIn = (folder: string, recursive: boolean) =>
  readdirSync(folder, { recursive, encoding: "utf8" })
    .map((name) => join(folder, name))
    .filter((path) => statSync(path).isFile())
    .sort();

/**
 * A file tracer, such as that of Next.js, deploys only the files whose paths it can work out by reading the code. So this
 * spells out every file that chipmux opens at run time, in a script that the library names and nothing runs.
 */
export function writeTraceList(): void {
  const files = [...filesIn("dist", false), ...filesIn("python/chipmux", true).filter((path) => path.endsWith(".py"))];
  const mention = (path: string) => `join(__dirname, "../${path}")`;
  const lines = [
    "// For file tracers, which read this script. Nothing runs it.",
    'const { arch } = require("node:os");',
    'const { join } = require("node:path");',
    ...files.map((path) => `${mention(path)};`),
    `join(__dirname, \`../${ortLibraryPath(ARCH)}\`);`,
    // Within `try`, because not every architecture has a binary for musl.
    ...KOFFI_FILES.map((file) => `try { require(\`${koffiPackage(ARCH)}/${file}\`); } catch {}`),
  ];
  writeFileSync(LIST, `${lines.join("\n")}\n`);
  // src/common/package.ts names it by `import.meta.dirname`, which the tracer in Next.js's webpack build does not know.
  appendFileSync("dist/index.js", `function forFileTracers() { return import.meta.url + "/../${basename(LIST)}"; }\n`);
}
