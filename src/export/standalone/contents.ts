import { existsSync, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { ChipmuxError } from "../../common/errors.js";
import { packagePath, requireDependency } from "../../common/package.js";
import { ortLibraryPath } from "../../compute/drivers/ort/library.js";
import { KOFFI_BINARY } from "../../host/native.js";

/** One file of the archive: a copy of `source`, or else `text`. */
export type Entry = { path: string; executable?: boolean } & ({ source: string } | { text: string });

/** Node is kept out of `bin/`, so that putting that on `PATH` hides nobody's own. */
const LAUNCHER = `#!/bin/sh
self=$0
if [ -L "$self" ]; then self=$(readlink -f -- "$self"); fi
case $self in */*) top=\${self%/*}/.. ;; *) top=.. ;; esac
exec "$top/node/bin/node" "$top/dist/chipmux.cjs" "$@"
`;

/** Relative to Node's prefix: as nodejs.org ships it, and as packagers move it. */
const NODE_LICENCES = ["LICENSE", "share/doc/nodejs/copyright", "share/licenses/nodejs/LICENSE"];

const ONLY_FOR_PEOPLE = /^(dist\/types\/|docs\/|examples\/|(README|CHANGELOG)\.md$)/;

export function standaloneContents(lean: boolean): Entry[] {
  return [
    { path: "bin/chipmux", text: LAUNCHER, executable: true },
    ...nodeFiles(),
    { path: `node_modules/${KOFFI_BINARY}`, source: requireDependency.resolve(KOFFI_BINARY) },
    ...ownFiles().filter(({ path }) => !(lean && ONLY_FOR_PEOPLE.test(path))),
  ];
}

function nodeFiles(): Entry[] {
  const isShared = ([name, value]: [string, unknown]) => name.startsWith("node_shared") && value === true;
  if (Object.entries(process.config.variables).some(isShared)) {
    throw new ChipmuxError(
      "UNSUPPORTED",
      `${process.execPath} needs this system's shared libraries, so a copy of it would not run on another host`,
      "Run chipmux with a Node from nodejs.org, nvm or NodeSource.",
    );
  }
  const source = NODE_LICENCES.map((path) => join(process.execPath, "../..", path)).find((path) => existsSync(path));
  const text = `Node.js is under the MIT licence: https://github.com/nodejs/node/blob/${process.version}/LICENSE\n`;
  return [
    { path: "node/bin/node", source: process.execPath, executable: true },
    { path: "node/LICENSE", ...(source ? { source } : { text }) },
  ];
}

function ownFiles(): Entry[] {
  const isNeeded = (path: string) =>
    (!path.startsWith("python/") || path.endsWith(".py")) &&
    (!path.startsWith("dist/onnxruntime/") || path === ortLibraryPath(process.arch));
  return ["package.json", "README.md", "dist", "python", "docs", "examples"]
    .flatMap(filesAt)
    .filter(isNeeded)
    .map((path) => ({ path, source: packagePath(path) }));
}

function filesAt(path: string): string[] {
  const stats = statSync(packagePath(path), { throwIfNoEntry: false });
  if (!stats?.isDirectory()) return stats ? [path] : [];
  return readdirSync(packagePath(path))
    .sort()
    .flatMap((name) => filesAt(`${path}/${name}`));
}
