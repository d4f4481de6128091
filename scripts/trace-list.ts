import { readdirSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ortLibraryPath } from "../src/compute/drivers/ort/library.js";
import { koffiPackage } from "../src/host/native.js";

const LIST = "dist/chipmux-files.cjs";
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
 * spells out every file that chipmux opens at run time, in a script that src/common/package.ts names and nothing runs.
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
}
